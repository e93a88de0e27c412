package browsertest

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/admin"
)

const patience = 30 * time.Second

var (
	screenshots = flag.String("screenshots", "", "a directory for pictures of the page")
	browser     context.Context
)

func TestMain(m *testing.M) {
	path, err := exec.LookPath("chromium")
	if err != nil {
		log.Fatal(err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // as root it does not start with one
	}
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	defer stop()
	browser, stop = chromedp.NewContext(allocator)
	defer stop()
	if err := chromedp.Do(browser); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// tab shows a broker of its own, under a prefix and behind a login. Anything on
// its console, where breaches of the content security policy go too, fails the test.
type tab struct {
	*warren.Broker
	t        *testing.T
	ctx      context.Context
	address  string
	expected string // a part of console messages that the test brings about
}

func newTab(t *testing.T) *tab {
	b := must(warren.Open(&warren.Options{Logger: slog.New(slog.DiscardHandler)}))
	mux := http.NewServeMux()
	mux.Handle("/broker/", http.StripPrefix("/broker", admin.New(b, &admin.Options{LocalGuest: true})))
	server := httptest.NewServer(mux)
	ctx, closeTab := chromedp.NewContext(browser)
	p := &tab{Broker: b, t: t, ctx: ctx, address: "http://" + server.Listener.Addr().String() + "/broker/"}
	console, heard := chromedp.Console(ctx), make(chan []string)
	go func() {
		var all []string
		for message, err := range console {
			if err != nil || message.Text == "the end" {
				break
			}
			all = append(all, message.String())
		}
		heard <- all
	}()
	t.Cleanup(func() {
		defer server.Close()
		defer b.Close()
		defer closeTab()
		p.do(chromedp.Evaluate[chromedp.Void](`console.log("the end")`))
		for _, message := range <-heard {
			assert.True(t, p.expected != "" && strings.Contains(message, p.expected), "on the console: %s", message)
		}
	})
	p.do(chromedp.EmulateViewport(1320, 800), chromedp.Navigate(p.address+"page/icon.svg"),
		chromedp.Evaluate[chromedp.Void](`sessionStorage.setItem("warren login /broker/", btoa("guest:guest"))`))
	return p
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	require.NoError(p.t, chromedp.Do(ctx, steps...))
}

// open loads a view of the default virtual host and, for a queue, its name.
func (p *tab) open(view string, name ...string) {
	p.t.Helper()
	place := "#/" + view + "/%2F"
	for _, part := range name {
		place += "/" + url.PathEscape(part)
	}
	p.do(chromedp.Navigate("about:blank"), chromedp.Navigate(p.address+place), chromedp.WaitReady(chromedp.CSS("h1")))
}

func evaluate[T any](p *tab, expression string) T {
	return must(chromedp.Run(p.ctx, chromedp.Evaluate[T](expression)))
}

// texts returns that of each element that matches.
func (p *tab) texts(selector string) []string {
	return evaluate[[]string](p, fmt.Sprintf(`[...document.querySelectorAll(%s)].map((e) => e.textContent)`, must(json.Marshal(selector))))
}

// shows waits until the elements that match, joined by "|", have text that matches.
func (p *tab) shows(selector, pattern string) {
	p.t.Helper()
	require.EventuallyWithT(p.t, func(t *assert.CollectT) {
		assert.Regexp(t, pattern, strings.Join(p.texts(selector), "|"))
	}, patience, 25*time.Millisecond, selector)
}

func (p *tab) write(selector, text string) {
	p.t.Helper()
	p.do(chromedp.SendKeys(chromedp.CSS(selector), text))
}

func (p *tab) click(button string) {
	p.t.Helper()
	p.do(chromedp.Click(chromedp.Search(`//button[text()="` + button + `"]`)))
}

// confirm clicks a button and answers the question that it asks.
func (p *tab) confirm(button string, yes bool) {
	p.t.Helper()
	questions, answered := chromedp.Events(p.ctx, page.JavascriptDialogOpening), make(chan error, 1)
	go func() {
		for range questions {
			_, err := chromedp.Call(p.ctx, page.HandleJavaScriptDialog, page.HandleJavaScriptDialogParams{Accept: yes})
			answered <- err
			return
		}
	}()
	p.click(button)
	select {
	case err := <-answered:
		require.NoError(p.t, err)
	case <-time.After(patience):
		p.t.Fatal(button, "asked no question")
	}
}

func (p *tab) prefer(scheme string) {
	must(chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	}))
}

func (p *tab) screenshot(name string) {
	if *screenshots == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		p.prefer(scheme)
		picture := must(chromedp.Run(p.ctx, chromedp.FullScreenshot(100)))
		require.NoError(p.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+scheme+".png"), picture, 0o644))
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
