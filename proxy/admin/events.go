package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"strconv"

	"dockgate/engine"
	"dockgate/internal/budget"
	"dockgate/proxy/admin/wire"
	"dockgate/proxy/audit"
)

// AuditEvents returns the endpoint that searches the recent events of a namespace, or of the whole host.
func AuditEvents(recent *audit.Recent) Endpoint {
	serve := func(ctx context.Context, call *Call) (any, error) {
		filter, badFilter := audit.ParseFilter(call.Query)
		cursor, badCursor := strconv.ParseInt(cmp.Or(call.Query.Get("cursor"), "0"), 10, 64)
		if err := errors.Join(badFilter, badCursor); err != nil {
			return nil, engine.Errorf(http.StatusBadRequest, "%v", err)
		}
		if err := budget.Keep(ctx, audit.SearchMemory, "a search of the audit events"); err != nil {
			return nil, err
		}
		if _, err := os.Stat(recent.Dir); call.Local && err != nil {
			return nil, engine.Errorf(http.StatusBadRequest,
				"no gateway has kept events in %s: name a file, or pipe the log in", recent.Dir)
		}
		filter.Namespace = call.Namespace
		page, err := recent.Search(ctx, filter, cursor)
		if err == nil && call.Confined {
			err = showToLead(call, page.Events)
		}
		return page, err
	}
	return Endpoint{Method: http.MethodGet, Path: wire.AuditPath, Right: engine.ListAuditEvents, Serve: serve}
}

// showToLead takes out of events what is not about the lead's namespace.
func showToLead(call *Call, events []*audit.Event) error {
	snapshot, err := call.Policy()
	if err != nil {
		return err
	}
	seats := rosterOf(snapshot)
	for _, e := range events {
		e.User.Groups = seats.groupsIn(call.Namespace, e.User.Groups)
		// What an administrator is told of a failure may name other namespaces.
		if e.ObjectRef.Resource == "members" && e.Refused() && e.User.Username != call.User.Name {
			e.ResponseStatus.Message = ""
			delete(e.Annotations, audit.ReasonKey)
		}
	}
	return nil
}
