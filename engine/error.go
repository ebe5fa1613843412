package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"syscall"

	"dockgate/internal/budget"
)

// Error is a failure as the Engine API reports one.
type Error struct {
	Status  int
	Message string // shown to the client
	Cause   error  // for the log only
	// Relayed marks the daemon's own answer, as opposed to the gateway's.
	Relayed bool
}

// Errorf makes an Error whose message is safe to show to the client.
func Errorf(status int, format string, args ...any) error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string {
	if e.Cause != nil {
		return e.Message + ": " + e.Cause.Error()
	}
	return e.Message
}

func (e *Error) Unwrap() error { return e.Cause }

// AsError finds the Error in err. A lack of budget is a 429, and any other failure a 500 that tells the client nothing.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if refusal, ok := errors.AsType[*budget.Error](err); ok {
		return &Error{Status: http.StatusTooManyRequests, Message: refusal.Error()}
	}
	if errors.Is(err, syscall.ENOSPC) {
		return &Error{Status: http.StatusInternalServerError, Message: "dockgate cannot write, as its disk is full; its log says where", Cause: err}
	}
	return &Error{
		Status:  http.StatusInternalServerError,
		Message: "dockgate failed to handle the request; its log has the cause",
		Cause:   err,
	}
}

// IsNotFound reports whether err is a 404.
func IsNotFound(err error) bool { return err != nil && AsError(err).Status == http.StatusNotFound }

type errorBody struct {
	Message string `json:"message"`
}

// Write sends the error in the only form that every client prints.
func (e *Error) Write(w http.ResponseWriter) {
	body, _ := json.Marshal(errorBody{e.Message}) // a string always encodes
	body = append(body, '\n')
	w.Header().Set("Content-Type", jsonType)
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.WriteHeader(e.Status)
	_, _ = w.Write(body) // nobody is left to tell
}

// ReadError turns a reply that reports a failure into an Error in the daemon's own words,
// and closes its body.
func ReadError(reply *http.Response) *Error {
	text, err := io.ReadAll(io.LimitReader(reply.Body, MaxBody))
	_ = reply.Body.Close()
	var body errorBody
	if json.Unmarshal(text, &body) != nil {
		body.Message = strings.TrimSpace(string(text))
	}
	return &Error{Status: reply.StatusCode, Message: body.Message, Cause: err, Relayed: true}
}
