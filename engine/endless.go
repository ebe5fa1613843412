package engine

// The values of [Route.Endless].

func follows(r *Request) bool { return r.Bool("follow") }

func streamsStats(r *Request) bool { return !r.Query.Has("stream") || r.Bool("stream") }

func hasNoUntil(r *Request) bool { return r.Query.Get("until") == "" }

func neverEnds(*Request) bool { return true }
