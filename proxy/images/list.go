package images

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/docker/docker/api/types/image"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/budget"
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

func (s *Store) openList(ctx context.Context, path string, query url.Values) (*http.Response, error) {
	return accepted(Relist(ctx, func(ctx context.Context) (*http.Response, error) { //nolint:bodyclose // The caller closes it.
		return s.Lookups.Send(ctx, daemon.Request{Method: http.MethodGet, Path: path, Query: query})
	}))
}

// Read is a look-up with the retry of [Relist], for any list that holds images or the sizes of layers.
func (s *Store) Read(ctx context.Context, path string, query url.Values, out any) error {
	reply, err := s.openList(ctx, path, query) //nolint:bodyclose // decode closes it.
	if err != nil {
		return err
	}
	return decode(reply, out)
}

// eachImage decodes each row of the daemon's list of images as a T.
func eachImage[T any](ctx context.Context, s *Store, query url.Values, each func(T) error) error {
	reply, err := s.openList(ctx, "/images/json", query)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	return eachRow(reply.Body, each)
}

// eachRow decodes each element of a JSON array as a T.
func eachRow[T any](array io.Reader, each func(T) error) error {
	broken := func(cause error) error {
		return &engine.Error{Status: http.StatusBadGateway, Message: "the Docker daemon's list cannot be read", Cause: cause}
	}
	rows := json.NewDecoder(array)
	start, err := rows.Token()
	if err != nil {
		return broken(err)
	}
	for start != nil && rows.More() { // nil is JSON's null
		var row T
		if err := rows.Decode(&row); err != nil {
			return broken(err)
		}
		if err := each(row); err != nil {
			return err
		}
	}
	if _, err := io.Copy(io.Discard, array); err != nil {
		return broken(err)
	}
	return nil
}

// visibleRows reads a list of images, and returns the rows that the caller may see and their JSON as
// an array. The memory is reserved in held.
func (v View) visibleRows(ctx context.Context, list io.Reader, held *budget.Reservation) (rows []image.Summary, text []byte, err error) {
	const copies = 3 // the text, its growth and what it decodes to
	text = []byte("[")
	err = eachRow(list, func(data json.RawMessage) error {
		var names struct{ RepoTags []string }
		if err := json.Unmarshal(data, &names); err != nil {
			return err
		}
		if !startWith(names.RepoTags, v.Prefix()) && !slices.ContainsFunc(names.RepoTags, v.mayBorrow) {
			return nil
		}
		if err := held.Resize(ctx, held.Size()+int64(copies*len(data))); err != nil {
			return err
		}
		if len(rows) > 0 {
			text = append(text, ',')
		}
		text = append(text, data...)
		rows = append(rows, image.Summary{})
		return json.Unmarshal(data, &rows[len(rows)-1])
	})
	return rows, append(text, "]\n"...), err
}

const listPurpose = "a list of images"

func (v View) readRows(ctx context.Context) ([]image.Summary, error) {
	reply, err := v.openList(ctx, "/images/json", nil)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	held := budget.FromContext(ctx).Reservation(budget.Memory, listPurpose)
	defer held.Release()
	rows, _, err := v.visibleRows(ctx, reply.Body, &held)
	return rows, err
}

// Narrow leaves in the daemon's list of images only the rows that the caller may see, and returns them.
func (v View) Narrow(ctx context.Context, reply *http.Response) ([]image.Summary, error) {
	defer reply.Body.Close()
	held := budget.FromContext(ctx).Reservation(budget.Memory, listPurpose) // until the request ends
	rows, text, err := v.visibleRows(ctx, reply.Body, &held)
	held.Shrink(int64(len(text)))
	reply.Body, reply.ContentLength = io.NopCloser(bytes.NewReader(text)), int64(len(text))
	reply.Header.Set("Content-Length", strconv.Itoa(len(text)))
	return rows, err
}

// Counts is how many images each namespace holds.
func (s *Store) Counts(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	err := eachImage(ctx, s, nil, func(row struct{ RepoTags []string }) error {
		counted := map[Namespace]bool{"": true}
		for _, tag := range row.RepoTags {
			owner := Owner(tag)
			if !counted[owner] {
				counted[owner] = true
				counts[string(owner)]++
			}
		}
		return nil
	})
	return counts, err
}
