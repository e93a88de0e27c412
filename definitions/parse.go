package definitions

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/warren/warren/internal/rabbit"
)

// MaxSize is the size of the largest file, or folder of files, that is imported.
const MaxSize = 64 << 20

// item is one element of a section.
type item struct {
	file        *file
	section     string
	index, line int
	json        json.RawMessage
}

// wholeSection is the index of an item that stands for a section which is no list.
const wholeSection = -1

var controls = regexp.MustCompile(`\p{Cc}`)

// remark puts the item's place before text. Names from the file stay on that
// line, and cannot steer a terminal.
func (i item) remark(text string) string {
	place := fmt.Sprintf("line %d", i.line)
	if i.file.name != "" {
		place = i.file.name + ", " + place
	}
	if i.index != wholeSection {
		place += fmt.Sprintf(", %s[%d]", i.section, i.index)
	}
	return controls.ReplaceAllStringFunc(place+": "+text, func(c string) string { return strings.Trim(strconv.Quote(c), `"`) })
}

// file is a definitions file, cut into items.
type file struct {
	name     string // if it is one of a folder
	size     int
	version  string // of the RabbitMQ that it is for
	exported bool   // by a server, as its "rabbitmq_version" shows
	own      bool   // it is a copy of what the broker has already
	items    []item
}

// release returns the release that the file is for, or else the default.
func (f *file) release() *rabbit.Release {
	withoutPatch := f.version[:max(strings.LastIndexByte(f.version, '.'), 0)]
	return cmp.Or(rabbit.ReleaseNamed(withoutPatch), rabbit.Default)
}

// parse reads a file of at most room bytes.
func parse(r io.Reader, room int) (*file, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(room)+1))
	size := len(data)
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	switch {
	case err != nil:
		return nil, err
	case size > room:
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
	f, err := split(data)
	if err == nil {
		f.size = size
	}
	return f, err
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
		case key == "rabbitmq_version":
			f.exported = string(s.value()) != "null"
		case sectionIndex(key) < 0:
			s.value()
		default:
			recognised = true
			s.section(key, f)
		}
	}
	if !recognised {
		return nil, errors.New(`it has none of the sections of a definitions file, such as "queues"`)
	}
	slices.SortStableFunc(f.items, func(a, b item) int { return sectionIndex(a.section) - sectionIndex(b.section) })
	return f, nil
}

func (s *splitter) section(name string, f *file) {
	start := int(s.InputOffset())
	if bytes.TrimLeft(s.data[start:], ": \t\r\n")[0] != '[' {
		if string(s.value()) != "null" {
			f.items = append(f.items, item{f, name, wholeSection, s.lineAt(start), nil})
		}
		return
	}
	s.token()
	for index := 0; s.More(); index++ {
		value := s.value()
		f.items = append(f.items, item{f, name, index, s.lineAt(int(s.InputOffset()) - len(value)), value})
	}
	s.token()
}
