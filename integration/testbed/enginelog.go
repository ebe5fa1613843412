package testbed

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// Log is everything that the engine has logged.
func (e *Engine) Log() string {
	if e.process == nil {
		return ""
	}
	return e.oldLog + e.process.Stderr()
}

var daemonPanic = regexp.MustCompile(`(?ms)(panic serving|^panic: |^fatal error: ).*`)

// PanicIn returns a daemon's log from its first panic on, or "" if it has none.
func PanicIn(log string) string { return daemonPanic.FindString(log) }

var (
	logField   = regexp.MustCompile(` ([\w-]+)=("(?:[^"\\]|\\.)*"|\S*)`)
	logRequest = regexp.MustCompile(`msg="(handling [A-Z]+ request|Calling [A-Z]+ /|form data: )`)
)

// Requests lists what reached the engine's handlers, as "METHOD /path?query", from its debug log.
// A JSON body under 4 KiB follows on the same line, with its keys sorted and its secrets masked.
// Engines before 28 do not say whose a body is, so there it can follow another test's POST.
// A request is listed before the engine acts on it.
func (e *Engine) Requests() []string {
	seen := &e.seen
	seen.mu.Lock()
	defer seen.mu.Unlock()
	fresh := e.process.stderrFrom(seen.offset)
	fresh = fresh[:strings.LastIndexByte(fresh, '\n')+1]
	seen.offset += len(fresh)
	seen.requests = appendRequests(seen.requests, fresh)
	return slices.Clone(seen.requests)
}

// requestLog keeps what has been parsed, as the shared engine's log grows long.
type requestLog struct {
	mu       sync.Mutex
	offset   int // in the log of the daemon's latest run
	requests []string
}

func appendRequests(requests []string, log string) []string {
	for line := range strings.Lines(log) {
		if !logRequest.MatchString(line) {
			continue
		}
		fields := map[string]string{}
		for _, match := range logField.FindAllStringSubmatch(line, -1) {
			value, _ := strconv.Unquote(match[2]) // not every value is quoted
			fields[match[1]] = cmp.Or(value, match[2])
		}
		// Engines before 28 log the body on a line of its own, which another request's may precede.
		body, isBody := strings.CutPrefix(fields["msg"], "form data: ")
		call, isCall := strings.CutPrefix(fields["msg"], "Calling ")
		switch {
		case isBody && json.Valid([]byte(body)):
			for i, request := range slices.Backward(requests) {
				if strings.HasPrefix(request, "POST ") {
					requests[i] += " " + body
					break
				}
			}
		case isCall:
			requests = append(requests, call)
		default:
			requests = append(requests, strings.TrimSpace(fields["method"]+" "+fields["request-url"]+" "+fields["form-data"]))
		}
	}
	return requests
}

// Saw returns the Requests that contain all of the parts.
func (e *Engine) Saw(parts ...string) []string {
	return slices.DeleteFunc(e.Requests(), func(request string) bool { return !containsAll(request, parts) })
}

// NeverSaw fails the test if one of the Requests contains all of the parts. Include a Name among them.
func (e *Engine) NeverSaw(t testing.TB, parts ...string) {
	t.Helper()
	if e.options.Quiet {
		t.Fatal("a Quiet engine does not record requests")
	}
	if seen := e.Saw(parts...); len(seen) > 0 {
		t.Errorf("the daemon received:\n%s", strings.Join(seen, "\n"))
	}
}
