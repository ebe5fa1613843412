package buildkit

import (
	"maps"
	"slices"
	"strings"

	control "github.com/moby/buildkit/api/services/control"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func (t *Tunnel) admitHistory(in *control.BuildHistoryRequest) error {
	if in.Ref != "" {
		return t.refs.claim(&in.Ref)
	}
	in.Limit = 0 // the daemon would count everyone's records
	return nil
}

// ownRecord keeps the requester's records, and from then on lets the client read the blobs that they name.
func (t *Tunnel) ownRecord(event *control.BuildHistoryEvent) bool {
	record := event.Record
	ref, own := strings.CutPrefix(record.GetRef(), string(t.refs))
	if !own {
		return false
	}
	record.Ref = ref
	t.plainValues(record.ExporterResponse)
	for _, exporter := range record.Exporters {
		t.plainValues(exporter.Attrs)
	}
	if record.Error != nil {
		record.Error.Message = t.Text(record.Error.Message)
	}
	blobs := []*control.Descriptor{record.Logs, record.Trace, record.ExternalError}
	for _, result := range append(slices.Collect(maps.Values(record.Results)), record.Result) {
		blobs = slices.AppendSeq(append(blobs, result.GetAttestations()...), maps.Values(result.GetResults()))
		blobs = append(blobs, result.GetResultDeprecated())
	}
	for _, blob := range blobs {
		if blob != nil {
			t.blobs.Store(blob.Digest, true)
		}
	}
	return true
}

func (t *Tunnel) plainValues(attrs map[string]string) {
	for key, value := range attrs {
		attrs[key] = t.Text(value)
	}
}

// requireBlob guards the content store, which can hold every layer of every image.
func (t *Tunnel) requireBlob(digest string) error {
	if _, shown := t.blobs.Load(digest); !shown {
		return status.Errorf(codes.NotFound, "content digest %s: not found", digest)
	}
	return nil
}
