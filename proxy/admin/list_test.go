package admin

import (
	"testing"
	"time"

	"dockgate/tls"
)

func TestListPointsOutWhatExpiresSoon(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		age, left time.Duration
		want      string
	}{
		{day, 364 * day, "valid"},
		{355 * day, 10*day + time.Minute, "expires in 10 days"},
		{time.Hour, 11 * time.Hour, "valid"},
		{9 * time.Hour, 3 * time.Hour, "expires in 3 hours"},
		{day, -time.Second, "expired"},
	} {
		if got := certificateStatus(tls.Record{Issued: time.Now().Add(-c.age), Expires: time.Now().Add(c.left)}); got != c.want {
			t.Errorf("%v old with %v left: got %q, want %q", c.age, c.left, got, c.want)
		}
	}
}
