package conformance

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/frame"
	"github.com/warren/warren/internal/property"
)

const frameMax = 131072

// wire is a client with no goroutine. Unlike amqp091-go it shows the order in
// which frames arrive, and when it has read a reply it has read all before it.
type wire struct {
	t      *testing.T
	socket net.Conn
	in     frame.Reader
}

// method is one that is sent or received, with its content if it has any.
type method struct {
	id         frame.Method
	fields     []any
	properties property.List
	body       string
}

// The types of field that Go's own do not tell apart.
type (
	bits       []bool
	longString string
)

var reserved uint16

func call(id frame.Method, fields ...any) method { return method{id: id, fields: fields} }

// dialWire logs in, and returns the fields of connection.tune too.
func dialWire(t *testing.T, url string) (w *wire, tuning []any) {
	w, vhost, tuning := logIn(t, url)
	w.expect(0, call(frame.ConnectionOpen, vhost, "", bits{}), frame.ConnectionOpenOK)
	return w, tuning
}

func logIn(t *testing.T, url string) (w *wire, vhost string, tuning []any) {
	uri, err := amqp.ParseURI(url)
	require.NoError(t, err)
	socket, err := net.DialTimeout("tcp", net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)), patience)
	require.NoError(t, err)
	t.Cleanup(func() { socket.Close() })
	w = &wire{t: t, socket: socket, in: frame.Reader{Source: socket, MaxPayload: frameMax}}
	w.write(new(frame.Buffer).Raw(frame.ProtocolHeader))
	w.read() // connection.start
	client := warren.Table{"capabilities": warren.Table{"consumer_cancel_notify": true}}
	login := call(frame.ConnectionStartOK, client, "PLAIN", longString(uri.PlainAuth().Response()), "en_US")
	tuning = w.expect(0, login, frame.ConnectionTune).fields
	w.send(0, call(frame.ConnectionTuneOK, uint16(2047), uint32(frameMax), uint16(0)))
	return w, uri.Vhost, tuning
}

func (w *wire) write(out *frame.Buffer) {
	require.NoError(w.t, w.socket.SetDeadline(time.Now().Add(patience)))
	pieces := net.Buffers(out.AppendPieces(nil))
	_, err := pieces.WriteTo(w.socket)
	require.NoError(w.t, err)
}

func (w *wire) send(channel uint16, m method) {
	out := new(frame.Buffer).Method(channel, m.id)
	for _, f := range m.fields {
		switch f := f.(type) {
		case string:
			out.Short(f)
		case longString:
			out.Long(string(f))
		case bits:
			out.Bits(f...)
		case uint16:
			out.Uint16(f)
		case uint32:
			out.Uint32(f)
		case uint64:
			out.Uint64(f)
		case warren.Table:
			out.Long(string(encode(f)))
		default:
			w.t.Fatalf("%s has a field of type %T", m.id, f)
		}
	}
	if out.End(); m.id == frame.BasicPublish {
		out.Content(channel, cmp.Or(string(m.properties), "\x00\x00"), m.body, frameMax)
	}
	w.write(out)
}

func encode(table warren.Table) field.Table {
	encoded, err := field.Encode(table)
	if err != nil {
		panic(err)
	}
	return encoded
}

// layouts are the fields of the broker's methods: a short string, flags, or a
// number of that many bytes.
var layouts = map[frame.Method]string{
	frame.ConnectionTune: "242", frame.ConnectionClose: "2s22", frame.ChannelClose: "2s22",
	frame.QueueDeclareOK: "s44", frame.QueuePurgeOK: "4", frame.QueueDeleteOK: "4",
	frame.BasicConsumeOK: "s", frame.BasicCancelOK: "s", frame.BasicCancel: "sf",
	frame.BasicDeliver: "s8fss", frame.BasicGetOK: "8fss4", frame.BasicReturn: "2sss",
	frame.BasicAck: "8f", frame.BasicNack: "8f",
}

func (w *wire) next() (frame.Frame, frame.Arguments) {
	f, err := w.in.Next()
	require.NoError(w.t, err)
	return f, f.Arguments()
}

func (w *wire) read() (channel uint16, m method) {
	f, a := w.next()
	m.id = frame.Method(a.Uint32())
	for _, kind := range layouts[m.id] {
		switch kind {
		case 's':
			m.fields = append(m.fields, a.Short())
		case 'f':
			m.fields = append(m.fields, a.Bits().At(0))
		case '2':
			m.fields = append(m.fields, a.Uint16())
		case '4':
			m.fields = append(m.fields, a.Uint32())
		case '8':
			m.fields = append(m.fields, a.Uint64())
		}
	}
	if m.id == frame.BasicDeliver || m.id == frame.BasicGetOK || m.id == frame.BasicReturn {
		_, header := w.next()
		_, size := header.Uint32(), int(header.Uint64())
		for m.properties = property.List(header.Rest()); len(m.body) < size; {
			part, _ := w.next()
			m.body += string(part.Payload)
		}
	}
	return f.Channel, m
}

// expect sends a method, and requires that the next to arrive is that reply.
func (w *wire) expect(channel uint16, m method, reply frame.Method) method {
	w.send(channel, m)
	_, got := w.read()
	require.Equal(w.t, reply, got.id, "got %v", got)
	return got
}

var propertyNames = [...]string{
	"content-type", "content-encoding", "headers", "delivery-mode", "priority", "correlation-id",
	"reply-to", "expiration", "message-id", "timestamp", "type", "user-id", "app-id",
}

func (m method) String() string {
	text := m.id.String()
	for _, f := range m.fields {
		switch f := f.(type) {
		case string:
			text += fmt.Sprintf(" %q", f)
		case warren.Table:
			text += " " + describeTable(encode(f).Decode())
		default:
			text += fmt.Sprint(" ", f)
		}
	}
	for id, value := range m.properties.All() {
		if id == property.Headers {
			text += " " + describeTable(field.Table(value).Decode())
		} else {
			text += fmt.Sprintf(" %s=%q", propertyNames[id], value)
		}
	}
	if m.body != "" {
		text += " <" + m.body + ">"
	}
	return text
}

// describeTable shows types as well as values, but not the time of day.
func describeTable(table warren.Table) string { return fmt.Sprint(typed(table))[len("map"):] }

func typed(value any) any {
	switch value := value.(type) {
	case warren.Table:
		for name, item := range value {
			value[name] = typed(item)
		}
		return value
	case []any:
		for i, item := range value {
			value[i] = typed(item)
		}
		return value
	case time.Time:
		return "time"
	case string:
		return strconv.Quote(value)
	}
	return fmt.Sprintf("%T(%[1]v)", value)
}
