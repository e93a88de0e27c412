package amqpserver

import (
	"errors"
	"fmt"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/frame"
)

// The reply codes that the server itself uses.
const (
	noRoute            = 312
	connectionForced   = 320
	accessRefused      = 403
	preconditionFailed = 406
	frameError         = 501
	syntaxError        = 502
	commandInvalid     = 503
	channelError       = 504
	unexpectedFrame    = 505
	resourceError      = 506
	notAllowed         = 530
	notImplemented     = 540
	internalError      = 541
)

var codeNames = map[int]string{
	311: "CONTENT_TOO_LARGE", noRoute: "NO_ROUTE", 313: "NO_CONSUMERS", connectionForced: "CONNECTION_FORCED",
	402: "INVALID_PATH", accessRefused: "ACCESS_REFUSED", 404: "NOT_FOUND", 405: "RESOURCE_LOCKED", preconditionFailed: "PRECONDITION_FAILED",
	frameError: "FRAME_ERROR", syntaxError: "SYNTAX_ERROR", commandInvalid: "COMMAND_INVALID", channelError: "CHANNEL_ERROR",
	unexpectedFrame: "UNEXPECTED_FRAME", resourceError: "RESOURCE_ERROR", notAllowed: "NOT_ALLOWED",
	notImplemented: "NOT_IMPLEMENTED", internalError: "INTERNAL_ERROR",
}

var errShutdown = violation(connectionForced, "broker forced connection closure with reason 'shutdown'")

func violation(code int, format string, args ...any) error {
	return &warren.Error{Code: code, Text: fmt.Sprintf(format, args...)}
}

// asRefusal returns what to tell the client of err, or nil if all that can be
// done is to hang up.
func asRefusal(err error) (refusal *warren.Error) {
	var malformed frame.Error
	if !errors.As(err, &refusal) && errors.As(err, &malformed) {
		return &warren.Error{Code: frameError, Text: string(malformed)}
	}
	return refusal
}

// closesConnection reports whether a code ends more than one channel.
func closesConnection(code int) bool { return code >= 500 || code == connectionForced }

// appendClose adds a connection.close or a channel.close.
func appendClose(out *frame.Buffer, channel uint16, refusal *warren.Error, failed frame.Method) {
	const longest = 255
	text := codeNames[refusal.Code] + " - " + refusal.Text
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest-3], "") + "..."
	}
	method := frame.ChannelClose
	if channel == 0 {
		method = frame.ConnectionClose
	}
	out.Method(channel, method).Uint16(uint16(refusal.Code)).Short(text).Uint32(uint32(failed)).End()
}
