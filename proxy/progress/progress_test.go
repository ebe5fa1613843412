package progress

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestWorkOutlastsASlowClientButNotOneThatStopsReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, ended := time.Now(), make(chan time.Duration, 1)
		reply, err := Stream(t.Context(), func(_ context.Context, out *Output) (err error) {
			for err == nil {
				err = out.WriteSoon([]byte("."))
			}
			ended <- time.Since(start)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		for range 4 {
			time.Sleep(45 * time.Second)
			if _, err := reply.Body.Read(make([]byte, 1)); err != nil {
				t.Fatal(err)
			}
		}
		if took := <-ended; took != 4*time.Minute {
			t.Errorf("the work ended after %v", took)
		}
		if _, err := io.ReadAll(reply.Body); !errors.Is(err, errStalled) {
			t.Errorf("the reply ended with %v", err)
		}
	})
}
