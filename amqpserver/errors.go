package amqpserver

import (
	"errors"
	"fmt"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
	"github.com/warren/warren/internal/rabbit"
)

var errShutdown = violation(rabbit.ConnectionForced, rabbit.Shutdown)

func violation(code int, format string, args ...any) error {
	return &warren.Error{Code: code, Text: fmt.Sprintf(format, args...)}
}

// asRefusal returns what to tell the client of err, or nil if all that can be
// done is to hang up.
func asRefusal(err error) (refusal *warren.Error) {
	var malformed frame.Error
	if !errors.As(err, &refusal) && errors.As(err, &malformed) {
		return &warren.Error{Code: rabbit.FrameError, Text: string(malformed)}
	}
	return refusal
}

// appendClose adds a connection.close or a channel.close.
func appendClose(out *frame.Buffer, channel uint16, refusal *warren.Error, failed frame.Method) {
	text := rabbit.ReplyText(refusal.Code, refusal.Text)
	method := frame.ChannelClose
	if channel == 0 {
		method = frame.ConnectionClose
	}
	out.Method(channel, method).Uint16(uint16(refusal.Code)).Short(text).Uint32(uint32(failed)).End()
}
