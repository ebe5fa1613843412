package classic

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"strings"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"dockgate/engine"
	"dockgate/internal/budget"
	"dockgate/internal/decompress"
	"dockgate/proxy/build"
)

const (
	// MaxContext is the size of the largest build context, as an uncompressed archive.
	MaxContext = 10 << 30
	// maxText is the size of the largest Dockerfile or .dockerignore.
	maxText  = 1 << 20
	maxLinks = 16

	// checkedName is the Dockerfile that the daemon builds. It is the archive's last entry and at
	// its top, so nothing of the client's can take its place, whatever else has the name.
	checkedName = ".dockerfile.dockgate"
	ignoreName  = ".dockerignore"

	blockSize = 512
)

// spool is a context on disk, as a tar of the gateway's writing that lacks its end. The file has
// no name, so it goes with the process.
type spool struct {
	*os.File
	size, limit int64
	reserved    budget.Reservation
	// out writes to the file what the user's budget has room for.
	out io.Writer
}

// Close frees the space.
func (s *spool) Close() error {
	defer s.reserved.Release()
	return s.File.Close()
}

func (s *spool) Write(p []byte) (int, error) {
	s.size += int64(len(p))
	if s.size > s.limit {
		return 0, engine.Errorf(http.StatusRequestEntityTooLarge,
			"the build context is larger than the limit of %d bytes: leave files out with .dockerignore, or build with BuildKit", s.limit)
	}
	n, err := s.out.Write(p)
	return n, diskError(err)
}

func diskError(err error) error {
	if _, failed := errors.AsType[*fs.PathError](err); !failed {
		return err
	}
	return &engine.Error{
		Status:  http.StatusInsufficientStorage,
		Message: "the gateway cannot store the build context in its TMPDIR; its log has the cause",
		Cause:   err,
	}
}

func spoolContext(ctx context.Context, upload io.Reader, limit int64) (*spool, error) {
	file, err := os.CreateTemp("", "dockgate-context-")
	if err != nil {
		return nil, diskError(err)
	}
	s := &spool{File: file, limit: limit, reserved: budget.FromContext(ctx).Reservation(budget.Spool, "a build context")}
	s.out = s.reserved.Writer(ctx, file)
	err = diskError(os.Remove(file.Name()))
	if err == nil {
		err = s.fill(ctx, upload)
	}
	if err == nil {
		return s, nil
	}
	_ = s.Close() // nothing of it is needed
	_, told := errors.AsType[*engine.Error](err)
	_, overBudget := errors.AsType[*budget.Error](err)
	if !told && !overBudget {
		err = build.Invalid("cannot read the build context: %v", err)
	}
	return nil, err
}

func (s *spool) fill(ctx context.Context, upload io.Reader) error {
	plain, err := decompress.Open(ctx, upload)
	if err != nil {
		return err
	}
	defer plain.Close()
	buffered := bufio.NewWriterSize(s, 256<<10)
	chunk := make([]byte, 256<<10)
	// Headers that are not copied take nothing of the spool, and must end all the same.
	in := tar.NewReader(io.LimitReader(plain, 2*s.limit))
	out := tar.NewWriter(buffered)
	// The daemon tells the compression by the first bytes, which must not be a name that the client chose.
	for header := (&tar.Header{Name: checkedName, Typeflag: tar.TypeReg}); !errors.Is(err, io.EOF); header, err = in.Next() {
		if err != nil {
			return err
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		header.Format = tar.FormatPAX
		switch header.Typeflag {
		case tar.TypeReg, tar.TypeGNUSparse:
			header.Typeflag = tar.TypeReg
		case tar.TypeLink, tar.TypeSymlink, tar.TypeChar, tar.TypeBlock, tar.TypeDir, tar.TypeFifo:
			header.Size = 0
		default:
			return build.Invalid("%s in the build context is of an unknown type", build.Quote(header.Name))
		}
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyBuffer(out, in, chunk); err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	return buffered.Flush()
}

// entry is one file of a spool.
type entry struct {
	*tar.Header
	start, end int64
	// asked is the path that led to it, and text its content.
	asked string
	text  []byte
}

func rooted(name string) string { return path.Clean("/" + name) }

// last finds the last entry that has the name, or is a symlink on the way to it. It reads the
// headers again, as an index would take memory for each.
func (s *spool) last(name string) (found *entry, err error) {
	file := io.NewSectionReader(s.File, 0, s.size)
	archive := tar.NewReader(file)
	for start := int64(0); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return nil, build.Invalid("cannot read the build context: %v", err)
		}
		end, _ := file.Seek(0, io.SeekCurrent) // cannot fail
		if header.Typeflag == tar.TypeReg {
			end += (header.Size + blockSize - 1) / blockSize * blockSize
		}
		if at := rooted(header.Name); at == name || header.Typeflag == tar.TypeSymlink && strings.HasPrefix(name, at+"/") {
			found = &entry{Header: header, start: start, end: end}
		}
		start = end
	}
}

// read returns the file that a path leads to, through any links, or [fs.ErrNotExist].
func (s *spool) read(asked string) (*entry, error) {
	name := rooted(asked)
	for range maxLinks {
		found, err := s.last(name)
		switch {
		case err != nil:
			return nil, err
		case found == nil:
			return nil, fs.ErrNotExist
		case found.Typeflag == tar.TypeLink:
			name = rooted(found.Linkname)
		case found.Typeflag == tar.TypeSymlink:
			at := rooted(found.Name)
			target := found.Linkname
			if !path.IsAbs(target) {
				target = path.Dir(at) + "/" + target
			}
			name = rooted(target + strings.TrimPrefix(name, at))
		case found.Typeflag != tar.TypeReg:
			return nil, build.Invalid("%s in the build context is not a file", build.Quote(asked))
		case found.Size > maxText:
			return nil, build.Invalid("%s is larger than the limit of %d bytes", build.Quote(asked), maxText)
		default:
			archive := tar.NewReader(io.NewSectionReader(s.File, found.start, found.end-found.start))
			_, err = archive.Next()
			if err == nil {
				found.text, err = io.ReadAll(archive)
			}
			found.asked = asked
			return found, err
		}
	}
	return nil, build.Invalid("%s leads through more than %d links", build.Quote(asked), maxLinks)
}

// dockerfile finds the file by the daemon's rules.
func (s *spool) dockerfile(name string) (*entry, error) {
	name = cmp.Or(name, "Dockerfile")
	found, err := s.read(name)
	if errors.Is(err, fs.ErrNotExist) && name == "Dockerfile" {
		found, err = s.read("dockerfile")
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, build.Invalid("Cannot locate specified Dockerfile: %s", name)
	case err == nil && len(found.text) == 0:
		return nil, build.Invalid("the Dockerfile (%s) cannot be empty", name)
	}
	return found, err
}

// with returns a way to read the archive for the daemon, and its size. The daemon takes its Dockerfile out of
// the context if .dockerignore lists it. So that comes to list the checked one, and the client's
// is left out here if it was listed.
func (s *spool) with(source *entry, checked []byte) (open func() io.Reader, size int64, err error) {
	ignore, err := s.read(ignoreName)
	if errors.Is(err, fs.ErrNotExist) {
		ignore, err = &entry{Header: &tar.Header{}, text: []byte(ignoreName)}, nil
	}
	if err != nil {
		return nil, 0, err
	}
	patterns, err := ignorefile.ReadAll(bytes.NewReader(ignore.text))
	if err != nil {
		return nil, 0, build.Invalid("error reading .dockerignore: %v", err)
	}
	cut := *source
	listed, _ := patternmatcher.MatchesOrParentMatches(source.asked, patterns) // the daemon too ignores a bad pattern
	if !listed || source.start == 0 {                                          // nothing is cut out
		cut.start = s.size
		cut.end = s.size
	}
	var end bytes.Buffer
	out := tar.NewWriter(&end)
	add := func(name string, text []byte) { // a Buffer takes everything
		_ = out.WriteHeader(&tar.Header{Name: name, Size: int64(len(text)), Mode: ignore.Mode&0o777 | 0o400})
		_, _ = out.Write(text)
	}
	add(ignoreName, append(ignore.text, "\n"+checkedName+"\n"...))
	add(checkedName, checked)
	err = out.Close()
	size = s.size - (cut.end - cut.start) + int64(end.Len())
	return func() io.Reader {
		before, after := io.NewSectionReader(s.File, 0, cut.start), io.NewSectionReader(s.File, cut.end, s.size-cut.end)
		return io.MultiReader(before, after, bytes.NewReader(end.Bytes()))
	}, size, err
}
