package telemetry

import (
	"context"
	"log/slog"

	"dockgate/internal/flood"
)

// logBurst is how many lines with one message are written before they are thinned to one a second.
const logBurst = 50

// Throttled returns a logger for lines that clients can cause at will. Each line counts those with
// the same message that were left out before it. Messages must be constants.
func Throttled(log *slog.Logger) *slog.Logger {
	return slog.New(throttled{log.Handler(), &flood.Gate{Rate: 1, Burst: logBurst}})
}

type throttled struct {
	slog.Handler
	gate *flood.Gate
}

func (t throttled) Handle(ctx context.Context, line slog.Record) error {
	skipped, pass := t.gate.Pass(line.Message)
	if !pass {
		return nil
	}
	if skipped > 0 {
		line = line.Clone()
		line.AddAttrs(slog.Int64("skipped", skipped))
	}
	return t.Handler.Handle(ctx, line)
}

func (t throttled) WithAttrs(attrs []slog.Attr) slog.Handler {
	return throttled{t.Handler.WithAttrs(attrs), t.gate}
}

func (t throttled) WithGroup(name string) slog.Handler {
	return throttled{t.Handler.WithGroup(name), t.gate}
}
