// Bench measures Warren beside its peers, in one run, and prints medians and
// ratios. The method is in docs/performance.md.
//
//	go run . [-run REGEXP] [-rounds N] [-only CONTENDER] [-cpuprofile FILE]
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
)

// workload is one job, done by Warren and by others.
type workload struct {
	name string
	unit string // of what a contender returns; lower is better
	// The first contender is Warren. The ratio of another is its figure over Warren's.
	contenders []contender
}

type contender struct {
	name   string
	target float64 // the least ratio wanted, or 0
	run    func() float64
}

func workloads() []workload {
	return slices.Concat(
		brokerWorkloads(), untunedWorkloads(), featureWorkloads(), scalingWorkloads(), streamWorkloads(), busWorkloads(), busFeatureWorkloads(),
		amqpWorkloads(), storeWorkloads(), pagingWorkloads(), kitWorkloads(), adminWorkloads(), httpWorkloads(), outboxWorkloads(),
	)
}

func main() {
	exploreIfAsked()
	selected := flag.String("run", "", "run the workloads whose names match this `regexp`")
	rounds := flag.Int("rounds", 5, "how many times each contender runs, in turn")
	only := flag.String("only", "", "run just the contender of this `name`")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()
	defer func() {
		for _, undo := range atExit {
			undo()
		}
	}()
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}

	fmt.Printf("%s %s/%s, %d cores; medians of %d interleaved rounds\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), *rounds)
	wanted := must(regexp.Compile(*selected))
	for _, w := range workloads() {
		w.contenders = slices.DeleteFunc(w.contenders, func(c contender) bool { return *only != "" && c.name != *only })
		if wanted.MatchString(w.name) && len(w.contenders) > 0 {
			w.print(w.measure(max(*rounds, 1)))
		}
	}
}

func (w workload) measure(rounds int) (medians []float64) {
	figures := make([][]float64, len(w.contenders))
	for range rounds {
		for i, c := range w.contenders {
			runtime.GC()
			figures[i] = append(figures[i], c.run())
		}
	}
	for _, f := range figures {
		medians = append(medians, quantile(f, 0.5))
	}
	return medians
}

func quantile(figures []float64, q float64) float64 {
	slices.Sort(figures)
	return figures[int(q*float64(len(figures)-1)+0.5)]
}

func (w workload) print(medians []float64) {
	fmt.Printf("\n%s (%s)\n", w.name, w.unit)
	for i, c := range w.contenders {
		var line strings.Builder
		fmt.Fprintf(&line, "  %-28s %14.1f", c.name, medians[i])
		ratio := medians[i] / medians[0]
		if i > 0 {
			fmt.Fprintf(&line, " %9.2fx", ratio)
		}
		if i > 0 && c.target > 0 {
			verdict := "met"
			if ratio < c.target {
				verdict = "MISSED"
			}
			fmt.Fprintf(&line, "   target %.3gx: %s", c.target, verdict)
		}
		fmt.Println(&line)
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
