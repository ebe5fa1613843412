package proxy

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"

	"dockgate/proxy/audit"
	report "dockgate/proxy/usage"
)

// Usage is [namespace.Manager.Usage] under the policy in force.
func (g *Gateway) Usage(ctx context.Context, only string, since time.Time) ([]*report.Namespace, error) {
	return g.namespaces.Usage(ctx, g.Policy.Latest(), only, since)
}

func (g *Gateway) watchDisk(ctx context.Context) {
	quota := func(namespace string) *int64 { return g.Policy.Current().LimitsOf(namespace).Quota.Disk }
	g.namespaces.WatchDisk(ctx, quota, g.recordStop)
}

// recordStop comes after the stop: a full disk may be what keeps the audit log from being written.
func (g *Gateway) recordStop(namespace string, stop report.Stop) {
	containers := strings.Join(stop.Containers, ",")
	g.log.Warn("stopped a namespace's containers", "namespace", namespace, "containers", containers, "reason", stop.Reason)
	if g.Audit == nil {
		return
	}
	_ = g.Audit.Write(&audit.Event{ // the log reports and counts its own failures
		Kind: "Event", APIVersion: "audit.k8s.io/v1", Level: "Metadata", AuditID: uuid.NewString(), Stage: audit.ResponseComplete,
		Verb:           "update",
		User:           audit.User{Username: "system:disk-quota"},
		ObjectRef:      audit.ObjectRef{Resource: "containers", Subresource: "stop", Namespace: namespace, Name: containers},
		ResponseStatus: audit.Status{Code: http.StatusNoContent},
		Received:       audit.Time{Time: stop.Time},
		StageTime:      audit.Time{Time: time.Now()},
		Annotations:    map[string]string{audit.DecisionKey: audit.Allow, audit.ReasonKey: stop.Reason},
	})
}
