package namespace

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/url"

	"github.com/distribution/reference"
	docker "github.com/docker/docker/api/types/events"

	"dockgate/engine"
	"dockgate/proxy/images"
)

// progress answers with the lines that work reports, under plain names.
func (s *Scope) progress(ctx context.Context, work func(context.Context, images.Transfer) error) (*http.Response, error) {
	return images.Stream(ctx, func(ctx context.Context, write func([]byte) error) error {
		t := images.Transfer{User: s.User.Name, Header: s.Header, Version: s.Version, Platform: s.Query.Get("platform")}
		t.Progress = func(line []byte) error { return write([]byte(s.imageText(string(line)))) }
		err := work(ctx, t)
		if err == nil {
			return nil
		}
		failure := *engine.AsError(err)
		failure.Message = s.imageText(failure.Message)
		return &failure
	})
}

func (s *Scope) pullImage(ctx context.Context, _ engine.Send) (*http.Response, error) {
	named, err := images.Parse(s.Target().Typed)
	if err != nil {
		return nil, err
	}
	return s.progress(ctx, func(ctx context.Context, t images.Transfer) error {
		if reference.IsNameOnly(named) {
			return s.ownImageView().PullAll(ctx, named, t)
		}
		_, err := s.ownImageView().Pull(ctx, named.String(), t)
		return err
	})
}

func (s *Scope) pushImage(ctx context.Context, _ engine.Send) (*http.Response, error) {
	return s.progress(ctx, func(ctx context.Context, t images.Transfer) error {
		return s.ownImageView().Push(ctx, s.Target().Typed, t)
	})
}

func (s *Scope) loadImages(ctx context.Context, send engine.Send) (*http.Response, error) {
	archive := s.Upload
	if archive == nil {
		archive = http.NoBody
	}
	return s.progress(ctx, func(ctx context.Context, t images.Transfer) error {
		return s.Images(ctx).Load(ctx, archive, func(mapped io.Reader) (*http.Response, error) {
			s.Upload, s.UploadLength = mapped, -1
			return send(ctx)
		}, t.Progress)
	})
}

// saveImages asks for each tag by name, as a repository on the daemon may hold more than the caller sees.
func (s *Scope) saveImages(ctx context.Context, _ engine.Send) (*http.Response, error) {
	query := url.Values{}
	maps.Copy(query, s.Query)
	query.Del("names")
	for _, match := range s.image.matches {
		query.Add("names", match.SaveAddress())
	}
	reply, err := s.daemon.Do(ctx, http.MethodGet, engine.Versioned(s.Version, "/images/get"), query, nil)
	if err != nil {
		return nil, err
	}
	images.MapSaved(ctx, reply, s.image.matches)
	told := map[string]bool{}
	for _, match := range s.image.matches {
		if !told[match.ID] {
			s.ownImageView().Tell(docker.ActionSave, match.ID, match.ID, match.Labels)
		}
		told[match.ID] = true
	}
	return reply, nil
}

// tagImage keeps the image that loses the tag in the namespace.
func (s *Scope) tagImage(ctx context.Context, send engine.Send) (*http.Response, error) {
	if tag := s.Target(); tag != nil {
		if _, err := s.ownImageView().Keep(ctx, tag.Address); err != nil {
			return nil, err
		}
	}
	return send(ctx)
}

func (s *Scope) commitImage(ctx context.Context, send engine.Send) (*http.Response, error) {
	return s.ownImageView().Commit(ctx, s.Request, send)
}

func (s *Scope) importImage(ctx context.Context, send engine.Send) (*http.Response, error) {
	return s.ownImageView().Import(ctx, s.Request, send)
}
