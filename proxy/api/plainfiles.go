package api

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"

	"dockgate/engine"
	"dockgate/internal/budget"
	"dockgate/internal/decompress"
)

// repackMemory is the gzip writer, the buffers and the largest header of one archive.
const repackMemory = 4 << 20

// sendPlainFiles sends a request whose upload is an archive, and ends it at the first entry that
// would give rights to whoever finds it on the host. The entries before that one may be written.
func (c *Call) sendPlainFiles(ctx context.Context, request *engine.Request) (*http.Response, error) {
	memory, err := budget.Reserve(ctx, budget.Memory, repackMemory, "checking an archive")
	if err != nil {
		return nil, err
	}
	checked, out := io.Pipe()
	defer checked.Close()
	refused := make(chan error, 1)
	go func() {
		defer memory.Release()
		err := repackPlainFiles(ctx, out, request.Upload)
		if err != nil && !errors.Is(err, io.ErrClosedPipe) {
			refused <- err
		}
		_ = out.CloseWithError(err) // it cannot fail
	}()
	repacked := *request
	repacked.Upload = checked
	repacked.UploadLength = -1
	reply, err := c.Send(ctx, &repacked)
	if len(refused) == 0 {
		return reply, err
	}
	if err == nil {
		_ = reply.Body.Close() // the refusal says more
	}
	return nil, <-refused
}

// repackPlainFiles writes the archive anew, so that the daemon reads what was checked. It wraps it in
// gzip, as the daemon tells compression by the first bytes, and a tar starts with a name of the caller's.
func repackPlainFiles(ctx context.Context, out io.Writer, upload io.Reader) error {
	plain, err := decompress.Open(ctx, upload)
	if err != nil {
		return unreadable(err)
	}
	defer plain.Close()
	buffer := bufio.NewWriterSize(out, 128<<10)
	wrapped, err := gzip.NewWriterLevel(buffer, gzip.NoCompression)
	if err != nil {
		return err
	}
	reader, writer := tar.NewReader(plain), tar.NewWriter(wrapped)
	for {
		entry, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return errors.Join(writer.Close(), wrapped.Close(), buffer.Flush())
		case err != nil:
			return unreadable(err)
		case entry.Typeflag == tar.TypeXGlobalHeader: // which the daemon ignores
			continue
		}
		if what := specialKind(entry); what != "" {
			return engine.Errorf(http.StatusForbidden, "forbidden: cannot copy %.200q into a container that can write to a "+
				"folder of the host: it %s, which any account there could use.\nLeave it out of the archive, or put it in the image.",
				entry.Name, what)
		}
		entry.Format = tar.FormatPAX // the one that keeps every field
		if err := writer.WriteHeader(entry); err != nil {
			return unreadable(err)
		}
		if _, err := io.Copy(writer, reader); err != nil {
			return unreadable(err)
		}
	}
}

// specialKind says what is special about an entry, or nothing for a plain one.
func specialKind(entry *tar.Header) string {
	const setuidAndSetgid = 0o6000
	_, capable := entry.PAXRecords["SCHILY.xattr.security.capability"]
	switch {
	case entry.Typeflag == tar.TypeChar || entry.Typeflag == tar.TypeBlock:
		return "is a device node"
	case entry.Typeflag != tar.TypeDir && entry.Mode&setuidAndSetgid != 0:
		return "is setuid or setgid"
	case capable:
		return "has file capabilities"
	}
	return ""
}

func unreadable(err error) error {
	if errors.Is(err, io.ErrClosedPipe) || errors.As(err, new(*budget.Error)) {
		return err
	}
	return engine.Errorf(http.StatusBadRequest, "cannot read the archive: %v", err)
}
