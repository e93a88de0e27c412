package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// process is a broker in a process of its own, on loopback.
type process struct {
	amqp, http string
	pid        int
}

// cpu returns the processor time that it has used. This needs Linux.
func (p process) cpu() (used time.Duration) {
	for _, thread := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.pid))) {
		if stat, err := os.ReadFile(thread); err == nil {
			used += time.Duration(must(strconv.ParseInt(strings.Fields(string(stat))[0], 10, 64)))
		}
	}
	return used
}

// atExit holds what main is to undo.
var atExit []func()

func command(name string, args ...string) *exec.Cmd {
	c := exec.Command(name, args...)
	c.Stderr = os.Stderr
	return c
}

var scratch = sync.OnceValue(func() string {
	directory := must(os.MkdirTemp("", "warren-bench"))
	atExit = append(atExit, func() { check(os.RemoveAll(directory)) })
	return directory
})

func newDirectory() string { return must(os.MkdirTemp(scratch(), "")) }

var warrenCommand = sync.OnceValue(func() string {
	path := filepath.Join(scratch(), "warren")
	build := command("go", "build", "-o", path, "./cmd/warren")
	build.Dir = ".."
	check(build.Run())
	return path
})

// withWarren runs f against a new "warren serve".
func withWarren(f func(process) float64, args ...string) float64 {
	serve := exec.Command(warrenCommand(), append([]string{"serve", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0"}, args...)...)
	urls := bufio.NewScanner(must(serve.StdoutPipe()))
	check(serve.Start())
	defer func() {
		check(serve.Process.Signal(os.Interrupt))
		check(serve.Wait())
	}()
	next := func() string {
		urls.Scan()
		return urls.Text()
	}
	return f(process{next(), strings.TrimSuffix(strings.Replace(next(), "://", "://guest:guest@", 1), "/"), serve.Process.Pid})
}

const rabbitScript = "../.ci/rabbitmq"

// rabbit is started once, when first needed. It also returns how long that took.
var rabbit = sync.OnceValues(func() (process, time.Duration) {
	check(command(rabbitScript, "install").Run())
	atExit = append(atExit, func() { check(command(rabbitScript, "stop").Run()) })
	start := time.Now()
	exports := strings.Fields(string(must(command(rabbitScript, "start").Output())))
	boot := time.Since(start)
	value := func(i int) string { return strings.SplitN(exports[2*i+1], "=", 2)[1] }
	return process{value(0), value(1), must(strconv.Atoi(value(2)))}, boot
})

func rabbitBoot() float64 {
	_, boot := rabbit()
	return float64(boot)
}

// besideRabbit is a workload that is the same for both servers.
func besideRabbit(name, unit string, target float64, run func(process) float64, warrenArgs func() []string) workload {
	return workload{name, unit, []contender{
		{"Warren", 0, func() float64 {
			if warrenArgs == nil {
				return withWarren(run)
			}
			return withWarren(run, warrenArgs()...)
		}},
		{"RabbitMQ", target, func() float64 {
			p, _ := rabbit()
			return run(p)
		}},
	}}
}
