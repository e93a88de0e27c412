package main

import (
	"bufio"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

// asCommand, in the environment, turns the test binary into the command.
const asCommand = "WARREN_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	goleak.VerifyTestMain(m)
}

// execute runs a command line that ends by itself.
func execute(t *testing.T, args ...string) (status int, stdout, stderr string) {
	var out, log strings.Builder
	status = run(t.Context(), args, nil, &out, &log)
	return status, out.String(), log.String()
}

func TestHelpGoesToStandardOutput(t *testing.T) {
	for _, line := range []string{"--help", "-h", "help", "serve --help"} {
		status, stdout, stderr := execute(t, strings.Fields(line)...)
		assert.Zero(t, status, line)
		assert.Equal(t, usage, stdout, line)
		assert.Empty(t, stderr, line)
	}
}

func TestVersionNamesWarrenAndRabbitMQ(t *testing.T) {
	status, stdout, _ := execute(t, "--version")
	assert.Zero(t, status)
	assert.Regexp(t, `^warren \d+\.\d+\.\d+\S*, behaving as RabbitMQ 4\.2\.5\n$`, stdout)
}

func TestTheDefaultsAreRabbitMQsPortsOnLoopback(t *testing.T) {
	c, err := parse([]string{"serve"})
	require.NoError(t, err)
	assert.Equal(t, config{amqp: "127.0.0.1:5672", http: "127.0.0.1:15672"}, c)
}

func TestAWrongCommandLineGetsTheCause(t *testing.T) {
	for line, cause := range map[string]string{
		"--":                    "no command",
		"start":                 `unknown command "start"`,
		"--amqp :0 serve":       "flag provided but not defined: -amqp",
		"serve --port 1":        "flag provided but not defined: -port",
		"serve --amqp":          "flag needs an argument: -amqp",
		"serve --release 4":     `invalid value "4" for flag -release: the releases are 4.2 and 4.3`,
		"serve --amqps :0":      "--amqps needs --tls-cert and --tls-key",
		"serve --tls-ca ca.pem": "--tls-cert, --tls-key and --tls-ca need --amqps",
		"ping --wait 3":         `invalid value "3" for flag -wait: time: missing unit in duration "3"`,
		"ping --data x":         "flag provided but not defined: -data",
		"serve defs.json":       `unexpected argument "defs.json"`,
	} {
		status, stdout, stderr := execute(t, strings.Fields(line)...)
		assert.Equal(t, 2, status, line)
		assert.Empty(t, stdout, line)
		assert.Equal(t, "warren: "+cause+"\nRun \"warren --help\" for the commands and options.\n", stderr, line)
	}
	status, _, stderr := execute(t)
	assert.Equal(t, 2, status)
	assert.Equal(t, usage, stderr)
}

func TestAFailureToStartPrintsNoURL(t *testing.T) {
	taken, err := net.Listen("tcp", anyPort)
	require.NoError(t, err)
	defer taken.Close()
	for cause, args := range map[string][]string{
		taken.Addr().String():    {"--http", taken.Addr().String()},
		"--amqp HOST:PORT":       {"--amqp", "127.0.0.1"},
		"every address is empty": {"--amqp=", "--http="},
		"absent.pem":             {"--amqps", anyPort, "--tls-cert", "absent.pem", "--tls-key", "absent.pem"},
		"passphrase":             {"--amqps", anyPort, "--tls-cert", file(t, ""), "--tls-key", file(t, "-----BEGIN ENCRYPTED PRIVATE KEY-----")},
		"absent.json":            {"--definitions", "absent.json"},
		"line 1, queues[0]":      {"--definitions", file(t, `{"queues": [{"name": 7}]}`)},
	} {
		status, stdout, stderr := execute(t, onFreePorts(args...)...)
		assert.Equal(t, 1, status, cause)
		assert.Empty(t, stdout, cause)
		assert.Contains(t, stderr, cause)
	}
}

func TestASignalStopsTheProcessCleanly(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send these signals")
	}
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			process := exec.CommandContext(t.Context(), os.Args[0], onFreePorts("--http=")...)
			process.Env = append(os.Environ(), asCommand+"=1")
			stdout, err := process.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, process.Start())
			url, err := bufio.NewReader(stdout).ReadString('\n')
			require.NoError(t, err)
			closed := dial(t, strings.TrimSpace(url)).NotifyClose(make(chan *amqp.Error, 1))

			require.NoError(t, process.Process.Signal(signal))
			reason := <-closed
			require.NotNil(t, reason)
			assert.Equal(t, amqp.ConnectionForced, reason.Code)
			assert.NoError(t, process.Wait())
		})
	}
}
