package images

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/moby/go-archive/compression"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/budget"
	"dockgate/internal/decompress"
)

// Limits of an archive. Layers may be of any size.
const (
	maxEntries   = 1 << 16
	maxPath      = 512
	maxDocument  = 4 << 20  // one manifest, index or configuration
	maxDocuments = 32 << 20 // all of them
	maxNames     = 1024     // images

	partSize = 32 // what one element of a document takes in memory, however short its text
	// decodedSize is the most that one element of a document takes while it is decoded, and entrySize
	// what the tables hold for an entry besides its names.
	decodedSize = 256
	entrySize   = 512
)

func badArchive(format string, args ...any) error {
	return engine.Errorf(http.StatusBadRequest, "invalid image archive: "+format, args...)
}

// unreadable blames the archive for a failure to read it, unless the failure has a better reason.
func unreadable(err error) error {
	_, worded := errors.AsType[*engine.Error](err)
	_, overBudget := errors.AsType[*budget.Error](err)
	if worded || overBudget || errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	return badArchive("%v", err)
}

// repacker turns a client's archive into the one that the daemon gets. Files pass at once, under
// names of the gateway's, so none can take the place of another. The files that say what to load
// are written last, from what was checked.
type repacker struct {
	ctx    context.Context
	memory *budget.Reservation // for everything that is kept until the archive ends

	out    *tar.Writer
	folder string // unique, as the containerd store keys unfinished uploads by path
	buffer []byte

	files    map[string]*file // by the client's path
	links    map[string]string
	byDigest map[digest.Digest]*file
	tops     map[string][]byte // manifestFile and indexFile
	written  int
	held     int // bytes of documents
}

// file is a regular file of the archive.
type file struct {
	name         string        // in the daemon's archive
	digest, diff digest.Digest // of its bytes, and of what they decompress to
	undecodable  error         // why it has no diff, though it looks compressed
	document     *document
	oversized    error // why it may not be an image's configuration or index
	// withheld is the text of a manifest or index, which the daemon gets only if it checks out.
	withheld []byte
}

var reservedFiles = []string{manifestFile, indexFile, repositoriesFile, ocispec.ImageLayoutFile}

// repack calls ready before it writes the names. If it fails, out has got none.
func repack(ctx context.Context, out io.Writer, archive io.Reader, n Namespace, ready func(*contents) error) (err error) {
	defer engine.Contain(&err)
	memory, err := budget.Reserve(ctx, budget.Memory, daemon.UploadChunk, "an image archive")
	if err != nil {
		return err
	}
	defer memory.Release()
	plain, err := decompress.Open(ctx, archive)
	if err != nil {
		return unreadable(err)
	}
	defer plain.Close()
	r := &repacker{
		ctx: ctx, memory: &memory,
		out: tar.NewWriter(out), folder: "blobs/" + rand.Text() + "-", buffer: make([]byte, daemon.UploadChunk),
		files: map[string]*file{}, links: map[string]string{}, byDigest: map[digest.Digest]*file{}, tops: map[string][]byte{},
	}
	in := tar.NewReader(plain)
	for entries := 0; ; entries++ {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if entries == maxEntries {
			return badArchive("it has more than the limit of %d entries", maxEntries)
		} else if err == nil {
			err = r.take(header, in)
		}
		if err != nil {
			return unreadable(err)
		}
	}
	c, err := r.check(n)
	if err != nil {
		return err
	}
	if err := ready(c); err != nil {
		return err
	}
	for _, f := range c.last {
		if err := r.write(f.name, f.withheld); err != nil {
			return err
		}
	}
	return r.out.Close()
}

func (r *repacker) take(header *tar.Header, in io.Reader) error {
	name := path.Clean(header.Name)
	top, _, _ := strings.Cut(name, "/")
	reserved := slices.Contains(reservedFiles, top)
	_, repeated := r.tops[name]
	if err := r.reserve(entrySize + min(len(name), maxPath) + 2*min(len(header.Linkname), maxPath)); err != nil {
		return err
	}
	switch {
	case header.Typeflag == tar.TypeXGlobalHeader:
		return nil
	case len(name) > maxPath || len(header.Linkname) > maxPath:
		return badArchive("a path is longer than the limit of %d bytes", maxPath)
	case top == "" || top == "..":
		return badArchive("the entry %q leads out of it", header.Name)
	case reserved && (name != top || header.Typeflag != tar.TypeReg || repeated):
		return badArchive("the entry %q could replace its %s", header.Name, top)
	case reserved:
		var err error
		r.tops[name], err = r.readTop(in, header)
		return err
	case header.Typeflag == tar.TypeDir:
		return nil
	case header.Typeflag == tar.TypeSymlink: // older engines link layers that repeat
		r.links[name] = path.Join(path.Dir(name), header.Linkname)
		return nil
	case header.Typeflag == tar.TypeLink:
		r.links[name] = path.Clean(header.Linkname)
		return nil
	case header.Typeflag != tar.TypeReg:
		return badArchive("the entry %q is not a file, folder or link", header.Name)
	}
	f, err := r.pass(header.Size, in)
	if err != nil {
		return err
	}
	if earlier := r.files[name]; earlier != nil && earlier.digest != f.digest {
		return badArchive("it has two different entries %q", header.Name)
	}
	r.files[name] = f
	r.byDigest[f.digest] = f
	return nil
}

func (r *repacker) reserve(bytes int) error {
	return r.memory.Resize(r.ctx, r.memory.Size()+int64(bytes))
}

// readTop reads one of the reserved files, and reserves the memory to decode it.
func (r *repacker) readTop(in io.Reader, header *tar.Header) ([]byte, error) {
	if err := r.reserve(2 * int(min(header.Size, maxDocument))); err != nil {
		return nil, err
	}
	data, err := readDocument(in, header)
	if err != nil {
		return nil, err
	}
	return data, r.reserve(decodingCost(data))
}

// decodingCost is the most memory that it takes to decode a JSON document.
func decodingCost(data []byte) int { return len(data) + decodedSize*bytes.Count(data, []byte(",")) }

func readDocument(in io.Reader, header *tar.Header) ([]byte, error) {
	if header.Size > maxDocument {
		return nil, badArchive("its %s is larger than the limit of %d bytes", header.Name, maxDocument)
	}
	data := make([]byte, header.Size)
	_, err := io.ReadFull(in, data)
	return data, err
}

// pass hashes a file on its way to the daemon.
func (r *repacker) pass(size int64, in io.Reader) (f *file, err error) {
	r.written++
	f = &file{name: r.folder + strconv.Itoa(r.written)}
	source := bufio.NewReaderSize(in, 16)
	start, _ := source.Peek(16) // the copy meets any failure again
	if size <= maxDocument && bytes.HasPrefix(bytes.TrimSpace(start), []byte("{")) {
		return f, r.passDocument(f, size, source)
	}
	if err := r.out.WriteHeader(&tar.Header{Name: f.name, Size: size, Mode: 0o644}); err != nil {
		return nil, err
	}
	hash := digest.SHA256.Digester()
	targets := []io.Writer{r.out, hash.Hash()}
	if compression.Detect(start) != compression.None {
		compressed, feed := io.Pipe()
		done := make(chan struct{})
		go func() {
			defer close(done)
			f.diff, f.undecodable = digestDecompressed(r.ctx, compressed)
			_, _ = io.Copy(io.Discard, compressed) // a pipe that only ever ends well
		}()
		defer func() {
			_ = feed.Close() // it cannot fail
			<-done
		}()
		targets = append(targets, feed)
	}
	// Whole buffers make few hand-offs, and the upload sends each while it is hashed.
	for all := io.MultiWriter(targets...); size > 0 && err == nil; size -= int64(len(r.buffer)) {
		chunk := r.buffer[:min(size, int64(len(r.buffer)))]
		_, err = io.ReadFull(source, chunk)
		if err == nil {
			_, err = all.Write(chunk)
		}
	}
	f.digest = hash.Digest()
	return f, err
}

func digestDecompressed(ctx context.Context, in io.Reader) (_ digest.Digest, err error) {
	defer engine.Contain(&err)
	plain, err := decompress.Open(ctx, in)
	if err != nil {
		return "", err
	}
	defer plain.Close()
	return digest.SHA256.FromReader(plain)
}

func (r *repacker) passDocument(f *file, size int64, in io.Reader) error {
	reserved, kept := r.memory.Size(), 0
	defer func() { r.memory.Shrink(reserved + int64(kept)) }()
	if err := r.reserve(int(size)); err != nil {
		return err
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(in, data); err != nil {
		return err
	}
	if err := r.reserve(decodingCost(data)); err != nil {
		return err
	}
	f.digest = digest.SHA256.FromBytes(data)
	var d document
	if json.Unmarshal(data, &d) == nil && (d.lists() || d.RootFS.Type != "" || len(d.RootFS.DiffIDs) > 0) {
		f.document = &d
		f.oversized = checkDocumentMetadata(data)
		kept = len(data) + partSize*(len(d.Manifests)+len(d.Layers)+len(d.RootFS.DiffIDs))
		r.held += kept
		if r.held > maxDocuments {
			return badArchive("its manifests and configurations are larger than the limit of %d bytes", maxDocuments)
		}
	}
	if f.document != nil && d.lists() {
		f.withheld = data
		return nil
	}
	return r.write(f.name, data)
}

// checkDocumentMetadata applies [engine.MaxMetadata] to what lists show of a configuration or an index.
func checkDocumentMetadata(data []byte) error {
	var shown struct {
		Config    container.Config
		Manifests []ocispec.Descriptor
	}
	_ = json.Unmarshal(data, &shown) // it skips a value of the wrong type, for which the daemon refuses the image
	return engine.CheckMetadata(shown)
}

func (r *repacker) write(name string, data []byte) error {
	err := r.out.WriteHeader(&tar.Header{Name: name, Size: int64(len(data)), Mode: 0o644})
	if err == nil {
		_, err = r.out.Write(data)
	}
	return err
}

// find follows at most one link, which is all that any tool writes.
func (r *repacker) find(name string) *file {
	name = path.Clean(name)
	return cmp.Or(r.files[name], r.files[r.links[name]])
}
