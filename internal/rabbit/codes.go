// Package rabbit holds facts about RabbitMQ: its reply codes, the wording of its
// errors, and how its releases differ.
package rabbit

import "strings"

// AMQP's reply codes.
const (
	ContentTooLarge    = 311
	NoRoute            = 312
	NoConsumers        = 313
	ConnectionForced   = 320
	InvalidPath        = 402
	AccessRefused      = 403
	NotFound           = 404
	ResourceLocked     = 405
	PreconditionFailed = 406
	FrameError         = 501
	SyntaxError        = 502
	CommandInvalid     = 503
	ChannelError       = 504
	UnexpectedFrame    = 505
	ResourceError      = 506
	NotAllowed         = 530
	NotImplemented     = 540
	InternalError      = 541
)

var codeNames = map[int]string{
	ContentTooLarge: "CONTENT_TOO_LARGE", NoRoute: "NO_ROUTE", NoConsumers: "NO_CONSUMERS",
	ConnectionForced: "CONNECTION_FORCED", InvalidPath: "INVALID_PATH", AccessRefused: "ACCESS_REFUSED",
	NotFound: "NOT_FOUND", ResourceLocked: "RESOURCE_LOCKED", PreconditionFailed: "PRECONDITION_FAILED",
	FrameError: "FRAME_ERROR", SyntaxError: "SYNTAX_ERROR", CommandInvalid: "COMMAND_INVALID",
	ChannelError: "CHANNEL_ERROR", UnexpectedFrame: "UNEXPECTED_FRAME", ResourceError: "RESOURCE_ERROR",
	NotAllowed: "NOT_ALLOWED", NotImplemented: "NOT_IMPLEMENTED", InternalError: "INTERNAL_ERROR",
}

// CodeName returns the name of a reply code, such as NOT_FOUND.
func CodeName(code int) string { return codeNames[code] }

// ClosesConnection reports whether a code ends more than one channel.
func ClosesConnection(code int) bool { return code >= 500 || code == ConnectionForced }

// ReplyText returns the text of a channel.close or a connection.close, cut to
// fit a short string.
func ReplyText(code int, explanation string) string {
	const longest = 255
	text := CodeName(code) + " - " + explanation
	if len(text) > longest {
		return strings.ToValidUTF8(text[:longest-3], "") + "..."
	}
	return text
}
