//go:build linux

package filesync

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

// BenchmarkLargeTree runs both ends in one process, on 50,000 files of 1 KiB.
func BenchmarkLargeTree(b *testing.B) {
	p := newPair(b, Options{})
	for i := range 50_000 {
		write(b, p.here, fmt.Sprintf("%d/%d", i/50, i), strings.Repeat("x", 1024))
	}
	p.add("", false)
	b.Run("FirstUpload", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			p.disconnect()
			must(b, os.RemoveAll(p.volume+"/"+FilesDir))
			b.StartTimer()
			p.connect()
			must(b, p.Upload(b.Context()))
		}
	})
	p.connect()
	p.sync()
	b.Run("Save", func(b *testing.B) {
		for b.Loop() {
			version := time.Now().String()
			write(b, p.here, "0/0", version)
			eventually(b, "it arrives", func() bool { return read(p.there+"/0/0") == version })
		}
	})
	b.Run("BarrierWithNoChange", func(b *testing.B) {
		for b.Loop() {
			must(b, p.Download(b.Context()))
		}
	})
	b.Run("Idle", func(b *testing.B) {
		var memory runtime.MemStats
		var before, after syscall.Rusage
		runtime.GC()
		runtime.ReadMemStats(&memory)
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &before))
		for b.Loop() {
			time.Sleep(time.Second)
		}
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &after))
		used := after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano()
		b.ReportMetric(100*float64(used)/float64(b.Elapsed()), "%core")
		b.ReportMetric(float64(memory.HeapAlloc>>20), "heap-MiB")
	})
}
