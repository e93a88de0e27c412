package definitions

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// MaxSize is the size of the largest file that is imported.
const MaxSize = 64 << 20

// The sections of a file, in the order in which they are applied.
var sections = []string{
	"vhosts", "users", "permissions", "topic_permissions", "global_parameters", "parameters", "policies",
	"exchanges", "queues", "bindings",
}

// item is one element of a section.
type item struct {
	section     string
	index, line int
	json        json.RawMessage
}

var controls = regexp.MustCompile(`\p{Cc}`)

// remark puts the item's place before text. Names from the file stay on that
// line, and cannot steer a terminal.
func (i item) remark(text string) string {
	text = controls.ReplaceAllStringFunc(text, func(c string) string { return strings.Trim(strconv.Quote(c), `"`) })
	return fmt.Sprintf("line %d, %s[%d]: %s", i.line, i.section, i.index, text)
}

// file is a definitions file, cut into items.
type file struct {
	version  string // of the RabbitMQ that exported it
	items    []item
	problems []string // with whole sections
}

func parse(r io.Reader) (*file, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	size := len(data)
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	switch {
	case err != nil:
		return nil, err
	case size > MaxSize:
		return nil, fmt.Errorf("it is larger than the limit of %d MiB", MaxSize>>20)
	case !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0:
		return nil, errors.New("it is not UTF-8 text: save it with that encoding")
	case len(bytes.TrimSpace(data)) == 0:
		return nil, errors.New("it is empty")
	}
	var syntax *json.SyntaxError
	if err := json.Unmarshal(data, new(json.RawMessage)); errors.As(err, &syntax) {
		return nil, syntaxError(data, syntax)
	}
	return split(data)
}

func syntaxError(data []byte, syntax *json.SyntaxError) error {
	at, problem := int(syntax.Offset)-1, syntax.Error()
	before := bytes.TrimSpace(data[:at])
	if closing := data[at]; (closing == '}' || closing == ']') && bytes.HasSuffix(before, []byte(",")) {
		at, problem = bytes.LastIndexByte(data[:at], ','), fmt.Sprintf("JSON allows no trailing comma before %q", closing)
	}
	lineStart := bytes.LastIndexByte(data[:at], '\n') + 1
	return fmt.Errorf("line %d, column %d: %s", 1+bytes.Count(data[:at], []byte("\n")), 1+utf8.RuneCount(data[lineStart:at]), problem)
}

// splitter walks JSON that is known to be valid, so its decoder cannot fail.
type splitter struct {
	*json.Decoder
	data          []byte
	line, counted int
}

func (s *splitter) token() json.Token {
	token, _ := s.Token()
	return token
}

func (s *splitter) value() (value json.RawMessage) {
	_ = s.Decode(&value)
	return value
}

// lineAt takes offsets that do not go back.
func (s *splitter) lineAt(offset int) int {
	s.line += bytes.Count(s.data[s.counted:offset], []byte("\n"))
	s.counted = offset
	return s.line
}

func split(data []byte) (*file, error) {
	s := &splitter{Decoder: json.NewDecoder(bytes.NewReader(data)), data: data, line: 1}
	if s.token() != json.Delim('{') {
		return nil, errors.New("it is not a JSON object")
	}
	f := new(file)
	recognised := !s.More()
	for s.More() {
		key, _ := s.token().(string)
		switch {
		case key == "rabbit_version":
			recognised = json.Unmarshal(s.value(), &f.version) == nil || recognised
		case !slices.Contains(sections, key):
			s.value()
		default:
			recognised = true
			s.section(key, f)
		}
	}
	if !recognised {
		return nil, errors.New(`it has none of the sections of a definitions file, such as "queues"`)
	}
	slices.SortStableFunc(f.items, func(a, b item) int { return slices.Index(sections, a.section) - slices.Index(sections, b.section) })
	return f, nil
}

func (s *splitter) section(name string, f *file) {
	start := int(s.InputOffset())
	if bytes.TrimLeft(s.data[start:], ": \t\r\n")[0] != '[' {
		if string(s.value()) != "null" {
			f.problems = append(f.problems, fmt.Sprintf("line %d: %q must be a list", s.lineAt(start), name))
		}
		return
	}
	s.token()
	for index := 0; s.More(); index++ {
		value := s.value()
		f.items = append(f.items, item{name, index, s.lineAt(int(s.InputOffset()) - len(value)), value})
	}
	s.token()
}
