package browsertest

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// firefox drives that browser by Marionette, its own remote protocol: WebDriver's
// commands in JSON, each after its length and a colon.
type firefox struct {
	conn   net.Conn
	reader *bufio.Reader
}

type object = map[string]any

func startFirefox(downloads string) (openTab func() driver, stop func()) {
	profile := must(os.MkdirTemp("", "warren-firefox"))
	var preferences strings.Builder
	for name, value := range (object{
		"marionette.port": 0, "network.dns.disabled": true, "network.proxy.type": 0,
		"browser.download.folderList": 2, "browser.download.dir": downloads, "browser.download.alwaysOpenPanel": false,
	}) {
		fmt.Fprintf(&preferences, "user_pref(%q, %s);\n", name, quote(value))
	}
	check(os.WriteFile(filepath.Join(profile, "user.js"), []byte(preferences.String()), 0o600))
	process := exec.Command("firefox-esr", "--headless", "--marionette", "--no-remote", "--profile", profile)
	process.Env = append(os.Environ(), "HOME="+profile)
	check(process.Start())
	f := new(firefox)
	if err := f.connect(profile); err != nil {
		panic(errors.Join(err, process.Process.Kill()))
	}
	return f.openTab, func() {
		if _, err := f.send("Marionette:Quit", object{}); err != nil {
			_ = process.Process.Kill() // it may have gone already
		}
		_ = process.Wait()
		_ = os.RemoveAll(profile)
	}
}

func (f *firefox) connect(profile string) (err error) {
	for start := time.Now(); f.conn == nil; time.Sleep(100 * time.Millisecond) {
		if time.Since(start) > 3*patience {
			return fmt.Errorf("firefox-esr does not listen: %w", err)
		}
		var port []byte
		if port, err = os.ReadFile(filepath.Join(profile, "MarionetteActivePort")); err == nil {
			f.conn, err = net.Dial("tcp", "127.0.0.1:"+strings.TrimSpace(string(port)))
		}
	}
	f.reader = bufio.NewReader(f.conn)
	if _, err := f.receive(); err != nil { // a greeting
		return err
	}
	if err := f.do("WebDriver:NewSession", object{}); err != nil {
		return err
	}
	return f.do("WebDriver:SetWindowRect", object{"width": 1320, "height": 900})
}

func (f *firefox) receive() ([]byte, error) {
	var length int
	if _, err := fmt.Fscanf(f.reader, "%d:", &length); err != nil {
		return nil, err
	}
	packet := make([]byte, length)
	_, err := io.ReadFull(f.reader, packet)
	return packet, err
}

func (f *firefox) send(command string, parameters object) (json.RawMessage, error) {
	check(f.conn.SetDeadline(time.Now().Add(3 * patience)))
	packet := quote([]any{0, 1, command, parameters})
	if _, err := fmt.Fprintf(f.conn, "%d:%s", len(packet), packet); err != nil {
		return nil, err
	}
	answer, err := f.receive()
	if err != nil {
		return nil, err
	}
	var failure *struct{ Message string }
	var result struct{ Value json.RawMessage }
	if err := json.Unmarshal(answer, &[]any{new(int), new(int), &failure, &result}); err != nil {
		return nil, err
	}
	if failure != nil {
		return nil, fmt.Errorf("%s: %s", command, failure.Message)
	}
	return result.Value, nil
}

func (f *firefox) do(command string, parameters object) error {
	_, err := f.send(command, parameters)
	return err
}

// openTab uses the one tab again. Each test has an origin of its own.
func (f *firefox) openTab() driver { return f }

// close reports no messages, since Marionette does not pass on the console.
func (f *firefox) close() (console []string) {
	check(f.navigate("data:text/html,")) // about:blank may give the focus to the address bar
	return nil
}

func (f *firefox) navigate(address string) error {
	return f.do("WebDriver:Navigate", object{"url": address})
}

func (f *firefox) evaluate(expression string) (json.RawMessage, error) {
	return f.send("WebDriver:ExecuteScript", object{"script": "return (" + expression + ") ?? null"})
}

func (f *firefox) act(device string, actions []object) error {
	err := f.do("WebDriver:PerformActions", object{"actions": []object{{"type": device, "id": device, "actions": actions}}})
	return errors.Join(err, f.do("WebDriver:ReleaseActions", object{})) // or two clicks would be a double click
}

func (f *firefox) clickAt(x, y, times int) error {
	actions := []object{{"type": "pointerMove", "x": x, "y": y}}
	for range times {
		actions = append(actions, object{"type": "pointerDown", "button": 0}, object{"type": "pointerUp", "button": 0})
	}
	return f.act("pointer", actions)
}

func (f *firefox) press(keys string) error {
	var actions []object
	for _, key := range strings.NewReplacer(backspace, "\uE003", tabKey, "\uE004", enter, "\uE006").Replace(keys) {
		actions = append(actions, object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	return f.act("key", actions)
}

func (f *firefox) upload(selector, path string) error {
	found, err := f.send("WebDriver:FindElement", object{"using": "css selector", "value": selector})
	if err != nil {
		return err
	}
	const webElement = "element-6066-11e4-a52e-4f735466cecf" // WebDriver's key for a reference
	return f.do("WebDriver:ElementSendKeys", object{"id": decode[map[string]string](found)[webElement], "text": path})
}
