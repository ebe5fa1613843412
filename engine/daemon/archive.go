package daemon

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"

	"github.com/docker/docker/api/types/container"

	"dockgate/engine"
)

// StatPath describes a path in a container. If the path ends in a symlink, LinkTarget is where
// that finally leads, whether or not anything is there. An error has a status but no words.
func (c *Client) StatPath(ctx context.Context, id, path string) (container.PathStat, error) {
	var stat container.PathStat
	reply, err := c.Do(ctx, http.MethodHead, "/containers/"+id+"/archive", url.Values{"path": {path}}, nil)
	if err != nil {
		return stat, err
	}
	data, err := base64.StdEncoding.DecodeString(reply.Header.Get("X-Docker-Container-Path-Stat"))
	err = errors.Join(err, json.Unmarshal(data, &stat), reply.Body.Close())
	return stat, err
}

// PutEntries makes folders and symlinks below a folder of a container. The daemon makes the folders
// on the way, and refuses to swap a folder for anything else or the reverse. It tells compression by
// the first bytes, so a name that a user chose must start with "./".
func (c *Client) PutEntries(ctx context.Context, id, folder string, entries []*tar.Header) error {
	if len(entries) == 0 {
		return nil
	}
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, entry := range entries {
		if err := writer.WriteHeader(entry); err != nil {
			return err
		}
	}
	if err := writer.Close(); err != nil {
		return err
	}
	reply, err := c.Send(ctx, Request{
		Method:  http.MethodPut,
		Path:    "/containers/" + id + "/archive",
		Query:   url.Values{"path": {folder}, "noOverwriteDirNonDir": {"1"}},
		Archive: archive.Bytes(),
	})
	if err != nil {
		return err
	}
	if reply.StatusCode != http.StatusOK {
		return engine.ReadError(reply)
	}
	return reply.Body.Close()
}
