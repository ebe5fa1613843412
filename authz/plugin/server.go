package plugin

import (
	"context"
	"encoding/json"
	"io"
	"net/http"

	"dockgate/engine"
)

// maxMessage has room for the largest request body in base64, beside its headers.
const maxMessage = 3 * engine.MaxBody

// Judge decides one message from a daemon. It refuses with an error, whose [engine.Error]
// message the daemon passes to its client.
type Judge func(ctx context.Context, m *Message) error

// Handler serves the protocol to a daemon, which asks judge before it acts. Every reply is allowed,
// as by then the daemon has acted and may have sent it.
func Handler(judge Judge) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /"+activate, func(w http.ResponseWriter, _ *http.Request) {
		answer(w, http.StatusOK, manifest{Implements: []string{subsystem}})
	})
	mux.HandleFunc("POST /"+authZReq, judge.serve)
	mux.HandleFunc("POST /"+authZRes, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // the daemon fails a call that it could not send whole
		answer(w, http.StatusOK, Verdict{Allow: true})
	})
	return mux
}

func (judge Judge) serve(w http.ResponseWriter, r *http.Request) {
	var message Message
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxMessage)).Decode(&message); err != nil {
		answer(w, http.StatusBadRequest, Verdict{Err: "cannot read the daemon's message: " + err.Error()})
		return
	}
	err := judge(r.Context(), &message)
	if err == nil {
		answer(w, http.StatusOK, Verdict{Allow: true})
	} else if refusal := engine.AsError(err); refusal.Status >= http.StatusInternalServerError {
		// The daemon ignores an Err that comes with status 200.
		answer(w, http.StatusInternalServerError, Verdict{Err: refusal.Message})
	} else {
		answer(w, http.StatusOK, Verdict{Msg: refusal.Message})
	}
}

func answer(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", mediaType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // a daemon that gets no answer refuses the call
}
