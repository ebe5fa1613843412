package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	"dockgate/proxy/admin/wire"
	"dockgate/proxy/audit"
)

// pollEvery is how often --follow asks for the gateway's recent events.
const pollEvery = time.Second

// readRecent visits the events that the gateway has kept.
func readRecent(ctx context.Context, t *target, filter *audit.Filter, follow bool, visit func(*audit.Event) error) error {
	for query := filter.Values(); ; {
		var page audit.Page
		if err := t.Call(ctx, http.MethodGet, wire.AuditPath, query, nil, &page); err != nil {
			return err
		}
		if page.Cut {
			warnf("only the newest events are shown; narrow the search, as with --until or --user")
		} else if !page.KeptFrom.IsZero() {
			warnf("events before %s may be only in the audit log itself", page.KeptFrom.Local().Format(time.DateTime))
		}
		for _, e := range page.Events {
			if e == nil {
				continue
			}
			if err := visit(e); err != nil {
				return err
			}
		}
		if !follow {
			return nil
		}
		query.Set("cursor", strconv.FormatInt(page.Cursor, 10))
		time.Sleep(pollEvery)
	}
}

// readAudit visits the events in files. With follow, it waits for more in the last one.
func readAudit(ctx context.Context, files []string, follow bool, visit func(*audit.Event) error) error {
	for i, name := range files {
		var source io.ReadCloser
		var err error
		switch {
		case name == "-":
			source = io.NopCloser(os.Stdin)
			name = "standard input"
		case follow && i == len(files)-1:
			source, err = audit.Follow(ctx, name)
		default:
			source, err = os.Open(name)
		}
		if err != nil {
			return err
		}
		if err := errors.Join(visitEvents(name, source, visit), source.Close()); err != nil {
			return err
		}
	}
	return nil
}

func visitEvents(name string, source io.Reader, visit func(*audit.Event) error) error {
	warned := false
	for e, err := range audit.Read(source) {
		if errors.Is(err, audit.ErrNotAnEvent) {
			if !warned {
				warnf("%s: %v; such lines are skipped", name, err)
			}
			warned = true
			continue
		}
		if err == nil {
			err = visit(e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
