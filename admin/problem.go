package admin

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/warren/warren"
)

// problem is an error as RabbitMQ words it.
type problem struct {
	status int
	Kind   string `json:"error"`
	Reason string `json:"reason"`
}

func (p *problem) Error() string { return p.Reason }

var errNotFound = &problem{http.StatusNotFound, "Object Not Found", "Not Found"}

var errUnknownPrefix = &problem{
	http.StatusNotFound, errNotFound.Kind,
	"the paths are /, /api/ and /metrics. To serve them under a prefix, wrap the handler in http.StripPrefix",
}

func badRequest(reason string) *problem {
	return &problem{http.StatusBadRequest, "bad_request", reason}
}

// RabbitMQ spells it so for a missing permission, and with a z for a failed login.
const notPermitted = "not_authorised"

func notAuthorised(reason string) *problem {
	return &problem{http.StatusUnauthorized, notPermitted, reason}
}

func problemOf(err error) (p *problem) {
	reason := strings.TrimPrefix(err.Error(), "warren: ")
	var tooLarge *http.MaxBytesError
	switch {
	case errors.As(err, &p):
		return p
	case errors.As(err, &tooLarge):
		return &problem{http.StatusRequestEntityTooLarge, "bad_request", fmt.Sprintf("the body is over the limit of %d bytes", tooLarge.Limit)}
	case errors.Is(err, os.ErrDeadlineExceeded):
		return &problem{http.StatusRequestTimeout, "request_timeout", "the request's body did not arrive in time"}
	case errors.Is(err, warren.ErrNotFound):
		return &problem{http.StatusNotFound, errNotFound.Kind, reason}
	case errors.Is(err, warren.ErrAccessRefused):
		return notAuthorised(reason)
	case errors.Is(err, warren.ErrClosed) || errors.Is(err, warren.ErrMemoryLimit) || errors.Is(err, warren.ErrUnconfirmed):
		return &problem{http.StatusServiceUnavailable, "unavailable", reason}
	}
	return badRequest(reason)
}

// fitted returns the problem as it is told to that request.
func (p *problem) fitted(r *http.Request) problem {
	told := *p
	switch {
	case p == errUnknownPrefix:
	case p.status == http.StatusNotFound && (r.Method == http.MethodPut || r.Method == http.MethodPost):
		told.Kind = "not_found" // as in RabbitMQ
	case p.status == http.StatusNotFound && !isFromPage(r) && !strings.Contains(r.URL.Path, "api/warren/"):
		told.Reason = errNotFound.Reason // clients compare it
	case p.Kind == notPermitted && isFromPage(r):
		told.status = http.StatusForbidden // on a 401, the page would forget its login
	}
	return told
}
