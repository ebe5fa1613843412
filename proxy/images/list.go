package images

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"

	"github.com/docker/docker/api/types/image"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

// The daemon cannot list one namespace's images. So its list is read one row at a time, and only the
// rows that concern the caller are kept: no list grows, or fails, with what others have stored.

// Relist sends a call that lists images, and sends it again if it fails as the containerd store's
// does when it misses a part of an image that someone is removing.
func Relist(ctx context.Context, send engine.Send) (*http.Response, error) {
	const tries = 8
	for try := 1; ; try++ {
		reply, err := send(ctx)
		if err != nil || reply.StatusCode == http.StatusOK || try == tries {
			return reply, err
		}
		data, err := engine.Hold(reply)
		if err != nil || !bytes.Contains(data, []byte("not found")) {
			return reply, err
		}
		_ = reply.Body.Close() // it only frees the buffer
	}
}

// OpenList starts a look-up with the retry of [Relist], for any list that holds images or the sizes of
// layers. The caller closes the reply.
func (s *Store) OpenList(ctx context.Context, path string, query url.Values) (*http.Response, error) {
	return accepted(Relist(ctx, func(ctx context.Context) (*http.Response, error) {
		return s.Lookups.Send(ctx, daemon.Request{Method: http.MethodGet, Path: path, Query: query})
	}))
}

// eachRow decodes each row of one of the daemon's lists as a T.
func eachRow[T any](ctx context.Context, s *Store, path string, query url.Values, each func(T)) error {
	reply, err := s.OpenList(ctx, path, query)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Body.Close() }() // whichever body it has by then
	return engine.KeepRows(reply, func(_ string, data []byte) (bool, error) {
		var row T
		err := json.Unmarshal(data, &row)
		if err == nil {
			each(row)
		}
		return false, err
	})
}

func eachImage[T any](ctx context.Context, s *Store, query url.Values, each func(T)) error {
	return eachRow(ctx, s, "/images/json", query, each)
}

// MaySee reports whether the JSON of a row in the daemon's list of images can concern the caller.
func (v View) MaySee(row []byte) (bool, error) {
	var found struct{ RepoTags []string }
	err := json.Unmarshal(row, &found)
	return slices.ContainsFunc(found.RepoTags, func(tag string) bool { return v.reads(Owner(tag)) || v.mayBorrow(tag) }), err
}

// narrow leaves in the daemon's list of images only the rows that can concern the caller, and returns them.
func (v View) narrow(reply *http.Response) (rows []image.Summary, err error) {
	err = engine.KeepRows(reply, func(_ string, row []byte) (bool, error) { return v.MaySee(row) })
	if err == nil {
		err = engine.Peek(reply, &rows)
	}
	return rows, err
}

func (v View) readRows(ctx context.Context) ([]image.Summary, error) {
	reply, err := v.OpenList(ctx, "/images/json", nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reply.Body.Close() }() // whichever body it has by then
	return v.narrow(reply)
}

// EachSummary hands over each image of the daemon's, under its stored names.
func (s *Store) EachSummary(ctx context.Context, each func(image.Summary)) error {
	return eachImage(ctx, s, nil, each)
}

// EachHolder calls each once for every image and every namespace that holds it.
func (s *Store) EachHolder(ctx context.Context, each func(owner Namespace, id string)) error {
	return eachImage(ctx, s, nil, func(row names) {
		var owners []Namespace
		for _, tag := range row.RepoTags {
			owner := Owner(tag)
			if owner != "" && !slices.Contains(owners, owner) {
				owners = append(owners, owner)
				each(owner, row.ID)
			}
		}
	})
}
