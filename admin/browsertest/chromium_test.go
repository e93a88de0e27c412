package browsertest

import (
	"context"
	"encoding/json"
	"os"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

// chromium is a tab of that browser.
type chromium struct {
	ctx      context.Context
	closeTab context.CancelFunc
	heard    chan []string
}

func startChromium(downloads string) (openTab func() driver, stop func()) {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.DisableGPU, chromedp.WSURLReadTimeout(2*patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // as root it does not start with one
	}
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	first, stopBrowser := chromedp.NewContext(allocator)
	check(chromedp.Do(first))
	must(chromedp.CallBrowser(first, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: downloads}))
	return func() driver { return openChromiumTab(first) }, func() {
		stopBrowser()
		stopAllocator()
	}
}

func openChromiumTab(first context.Context) *chromium {
	c := &chromium{heard: make(chan []string, 1)}
	c.ctx, c.closeTab = chromedp.NewContext(first)
	console := chromedp.Console(c.ctx)
	go func() {
		var all []string
		for message, err := range console {
			if err != nil || message.Text == "the end" {
				break
			}
			all = append(all, message.String())
		}
		c.heard <- all
	}()
	check(c.resize(1320, 800))
	return c
}

func (c *chromium) do(steps ...chromedp.Action[chromedp.Void]) error {
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	return chromedp.Do(ctx, steps...)
}

func (c *chromium) navigate(address string) error { return c.do(chromedp.Navigate(address)) }
func (c *chromium) press(keys string) error       { return c.do(chromedp.KeyEvent(keys)) }

func (c *chromium) evaluate(expression string) (json.RawMessage, error) {
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	text, err := chromedp.Run(ctx, chromedp.Evaluate[string]("JSON.stringify(("+expression+") ?? null)"))
	return json.RawMessage(text), err
}

func (c *chromium) clickAt(x, y, times int) (err error) {
	for i := 1; i <= times && err == nil; i++ {
		err = c.do(chromedp.MouseClickXY(float64(x), float64(y), chromedp.ClickCount(i)))
	}
	return err
}

func (c *chromium) upload(selector, path string) error {
	return c.do(chromedp.SetUploadFiles(chromedp.CSS(selector), []string{path}))
}

func (c *chromium) close() (console []string) {
	defer c.closeTab()
	must(c.evaluate(`console.log("the end")`))
	return <-c.heard
}

func (c *chromium) resize(width, height int64) error {
	return c.do(chromedp.EmulateViewport(width, height))
}

func (c *chromium) prefer(scheme string) {
	must(chromedp.Call(c.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	}))
}

func (c *chromium) picture() []byte { return must(chromedp.Run(c.ctx, chromedp.FullScreenshot(100))) }
