package main

import (
	"bytes"
	"errors"
	"io"
	"os"
	"runtime"
	"runtime/pprof"

	"github.com/google/pprof/profile"
)

const memProfileRate = 16 << 10

// A profiler records only the timed sections of a run.
type profiler struct {
	cpuFile, memFile string
	cpuProfiles      []*bytes.Buffer
}

func newProfiler(cpuFile, memFile string) *profiler {
	runtime.MemProfileRate = 0
	return &profiler{cpuFile: cpuFile, memFile: memFile}
}

func (p *profiler) start() (stop func()) {
	if p.cpuFile != "" {
		part := new(bytes.Buffer)
		must(pprof.StartCPUProfile(part))
		p.cpuProfiles = append(p.cpuProfiles, part)
	}
	if p.memFile != "" {
		runtime.MemProfileRate = memProfileRate
	}
	return func() {
		if p.memFile != "" {
			runtime.MemProfileRate = 0
		}
		if p.cpuFile != "" {
			pprof.StopCPUProfile()
		}
	}
}

func (p *profiler) save() error {
	return errors.Join(saveProfile(p.memFile, writeAllocs), saveProfile(p.cpuFile, p.writeCPU))
}

func saveProfile(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	var data bytes.Buffer
	if err := write(&data); err != nil {
		return err
	}
	return os.WriteFile(path, data.Bytes(), 0o644)
}

func writeAllocs(w io.Writer) error {
	runtime.GC()                            // publishes the latest samples
	runtime.MemProfileRate = memProfileRate // pprof scales them by the current rate
	return pprof.Lookup("allocs").WriteTo(w, 0)
}

func (p *profiler) writeCPU(w io.Writer) error {
	var parts []*profile.Profile
	for _, data := range p.cpuProfiles {
		part, err := profile.Parse(data)
		if err != nil {
			return err
		}
		parts = append(parts, part)
	}
	merged, err := profile.Merge(parts)
	if err != nil {
		return err
	}
	return merged.Write(w)
}
