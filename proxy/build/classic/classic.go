// Package classic stands between a client and the daemon's classic builder, which would read any
// local image and fetch any URL that a Dockerfile names. It spools the context, and gives the
// daemon a Dockerfile of its own writing, in which every image is one of the caller's, by ID.
package classic

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"dockgate/engine"
	"dockgate/internal/budget"
	"dockgate/proxy/build"
	"dockgate/proxy/images"
	"dockgate/proxy/progress"
)

// Build is one POST /build.
type Build struct {
	*build.Requester
	// Request is changed until Send passes it on.
	*engine.Request
	Send   engine.Send
	State  *build.State
	Images *images.Store
	// Plain maps the stored names in a message of the daemon's.
	Plain func(string) string

	out    *progress.Output
	bases  map[base]*build.Image
	script *script
	result build.Result
	// archive opens the checked context. It is nil if the daemon fetches the context.
	archive func() io.Reader
	// cacheFrom is the images that the client named for the cache.
	cacheFrom []string
	// unnamedTag is the temporary tag of a result that has no name, if it needs one.
	unnamedTag string
	quiet      bool
}

// bufferCost covers the buffers of the spool, the text of .dockerignore, and a quiet build's output.
const bufferCost = 2 << 20

// Run carries the build out.
func (b *Build) Run(ctx context.Context) (*http.Response, error) {
	return progress.Stream(ctx, func(ctx context.Context, out *progress.Output) error {
		b.out = out
		b.bases = map[base]*build.Image{}
		b.script = &script{}
		b.quiet = b.Bool("q")
		buffers, err := budget.Reserve(ctx, budget.Memory, bufferCost, "a build")
		if err != nil {
			return err
		}
		defer buffers.Release()
		if b.Query.Get("remote") == "" { // else admission has demanded unchecked-build
			upload, err := spoolContext(ctx, cmp.Or[io.Reader](b.Upload, http.NoBody), MaxContext)
			if err != nil {
				return err
			}
			defer upload.Close()
			if err := b.check(ctx, upload); err != nil {
				return err
			}
		}
		if err := b.mapParameters(ctx); err != nil {
			return err
		}
		err = b.send(ctx)
		return cmp.Or(err, b.result.Close(ctx))
	})
}

// send has the daemon build, and again after a [cacheFailure]. The last try does without the cache.
func (b *Build) send(ctx context.Context) error {
	const triesWithCache = 3
	for try := 1; ; try++ {
		err := b.sendOnce(ctx)
		if !errors.Is(err, errCacheChanged) && !errors.Is(err, errCacheUnusable) {
			return err
		}
		if b.archive == nil || b.Query.Get("nocache") == "1" {
			return engine.Errorf(http.StatusConflict, "%v; build again with --no-cache", err)
		}
		if try == triesWithCache || errors.Is(err, errCacheUnusable) {
			b.SetQuery("nocache", "1")
		}
		if !b.quiet {
			b.out.Print("Starting again: " + err.Error() + "\n")
		}
	}
}

func (b *Build) sendOnce(ctx context.Context) error {
	if err := b.confineCache(ctx); err != nil {
		return err
	}
	if b.archive != nil {
		b.Upload = b.archive()
	}
	reply, err := b.Send(ctx)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return engine.ReadError(reply)
	}
	return b.follow(ctx, reply)
}

// parseCost is the most memory that one byte of a Dockerfile takes while it is parsed, and
// scriptCost while it is built.
const (
	parseCost  = 128
	scriptCost = 16
)

// check makes the upload the spooled context with the Dockerfile that passed.
func (b *Build) check(ctx context.Context, upload *spool) error {
	source, err := upload.dockerfile(b.Query.Get("dockerfile"))
	if err != nil {
		return err
	}
	options := options{target: b.Query.Get("target"), platform: b.Query.Get("platform")}
	if err := build.DecodeParameter(b.Request, "buildargs", &options.args); err != nil {
		return err
	}
	if err := build.DecodeParameter(b.Request, "labels", &options.labels); err != nil {
		return err
	}
	parsing, err := budget.Reserve(ctx, budget.Memory, parseCost*int64(len(source.text)), "reading a Dockerfile")
	if err != nil {
		return err
	}
	b.script, err = rewrite(source.text, options, &requesterAuthority{b, ctx})
	if err != nil {
		return err
	}
	parsing.Shrink(scriptCost * int64(len(source.text))) // the rest goes with the request
	b.archive, b.UploadLength, err = upload.with(source, b.script.text)
	if err != nil {
		return err
	}
	b.SetQuery("dockerfile", checkedName)
	b.SetQuery("pull") // done already
	return nil
}

func (b *Build) mapParameters(ctx context.Context) error {
	if b.Before("1.30") { // the first to report the image's ID
		b.Version = "1.30"
	}
	b.SetQuery("q") // it would hide the IDs of the stages
	if err := build.DecodeParameter(b.Request, "cachefrom", &b.cacheFrom); err != nil {
		return err
	}
	var tags []string
	for _, ref := range b.Refs {
		if ref.Kind != engine.Image {
			continue
		}
		named, err := b.Parse(ref.Typed)
		if err != nil {
			return err
		}
		stored, err := b.StoredName(named)
		if err != nil {
			return err
		}
		tags = append(tags, stored)
	}
	var temporary []string
	if len(tags) == 0 {
		b.unnamedTag = b.UnnamedTag()
	}
	if b.unnamedTag != "" {
		temporary = []string{b.unnamedTag}
	}
	b.SetQuery("t", slices.Concat(tags, temporary)...)
	var err error
	b.result, err = b.BeginResult(ctx, tags, temporary)
	return err
}

// maxHeld is how much of a quiet build's output is kept, to be shown if it fails.
const maxHeld = 1 << 20

// follow passes the daemon's progress on in the user's own words. The image
// becomes the namespace's before the client learns that the build is over.
func (b *Build) follow(ctx context.Context, reply *http.Response) error {
	var built struct{ ID string }
	var held []byte
	var unfinished string // the last step of a stage that is under way
	var failed bool
	err := progress.Each(reply, func(m *progress.Message) error {
		if err := cacheFailure(m.Error); err != nil {
			return err
		}
		line := m.Raw
		switch step := b.script.asTyped(m.Stream); {
		case m.Error != "":
			failed = true
			m.Error = b.Plain(m.Error) + b.hint(ctx, m.Error)
			m.ErrorDetail = &progress.Detail{Code: cmp.Or(m.ErrorDetail, &progress.Detail{}).Code, Message: m.Error}
			line = append(held, m.Line()...)
		case m.Aux != nil:
			_ = json.Unmarshal(m.Aux, &built) // others carry no ID
			b.remember(built.ID)
			unfinished = ""
		case step != m.Stream:
			line = (&progress.Message{Stream: step}).Line()
		case m.Stream == "Successfully tagged "+b.unnamedTag+"\n":
			return nil
		case strings.HasPrefix(m.Stream, "Successfully tagged "):
			line = (&progress.Message{Stream: b.Plain(m.Stream)}).Line()
		case stepResult.MatchString(m.Stream):
			unfinished = stepResult.FindStringSubmatch(m.Stream)[1]
		}
		if b.quiet && !failed {
			held = append(held, line...)
			if len(held) > maxHeld {
				_, held, _ = bytes.Cut(held[len(held)-maxHeld/2:], []byte("\n"))
			}
			return nil
		}
		_, err := b.out.Write(line)
		return err
	})
	if err != nil || failed || !fullID.MatchString(built.ID) {
		b.remember(unfinished)
		return err
	}
	err = b.result.Adopt(ctx, built.ID)
	if b.quiet && err == nil {
		b.out.Print(built.ID + "\n")
	}
	return err
}

var (
	fullID   = regexp.MustCompile(`^(sha256:)?[0-9a-f]{64}$`)
	stepLine = regexp.MustCompile(`^Step (\d+)/\d+ : `)
)

// asTyped undoes the rewriting in the line with which the daemon announces a step.
func (s *script) asTyped(text string) string {
	match := stepLine.FindStringSubmatch(text)
	if match == nil {
		return text
	}
	if n, _ := strconv.Atoi(match[1]); n > 0 && n <= len(s.steps) && text == match[0]+s.steps[n-1].sent {
		return match[0] + s.steps[n-1].typed
	}
	return text
}

// hint explains the failure of an ADD whose variable turned out to hold a URL.
func (b *Build) hint(ctx context.Context, failure string) string {
	if b.script.confined && (strings.Contains(failure, "http:/") || strings.Contains(failure, "https:/")) {
		if err := b.Require(ctx, addURL); err != nil {
			return "\n" + engine.AsError(err).Message
		}
	}
	return ""
}
