package browsertest

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

const (
	patience                 = 30 * time.Second
	backspace, tabKey, enter = "\b", "\t", "\r"
)

var (
	inFirefox   = flag.Bool("firefox", false, "use Firefox, and not Chromium")
	screenshots = flag.String("screenshots", "", "a directory for pictures of the page")
	openTab     func() driver
	downloads   string
)

// driver is a tab in either browser.
type driver interface {
	navigate(address string) error
	evaluate(expression string) (json.RawMessage, error)
	clickAt(x, y, times int) error
	press(keys string) error
	upload(selector, path string) error
	close() (console []string)
}

func TestMain(m *testing.M) {
	flag.Parse()
	downloads = must(os.MkdirTemp("", "warren-downloads"))
	defer os.RemoveAll(downloads)
	start := startChromium
	if *inFirefox {
		start = startFirefox
	}
	var stop func()
	openTab, stop = start(downloads)
	defer stop()
	m.Run()
}

// tab shows a server of its own. Anything on Chromium's console, where breaches of the
// content security policy go too, fails the test.
type tab struct {
	*server
	t        *testing.T
	driver   driver
	expected string // a pattern for the console messages that the test brings about
}

func newTab(t *testing.T) *tab { return newTabOn(t, newServer(t, nil)) }

func newTabOn(t *testing.T, s *server) *tab {
	p := &tab{server: s, t: t, driver: openTab(), expected: "^$"}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the page reads:\n%.2000s", evaluate[string](p, "document.body.innerText"))
		}
		for _, message := range p.driver.close() {
			assert.Regexp(t, p.expected, message, "on the console")
		}
	})
	require.NoError(t, p.driver.navigate(s.origin+"/blank"))
	p.run(`sessionStorage.setItem("warren login /broker/", btoa("guest:guest"))`)
	return p
}

// chromium skips a test that needs what only that browser can emulate.
func (p *tab) chromium() *chromium {
	c, ok := p.driver.(*chromium)
	if !ok {
		p.t.Skip("only for Chromium")
	}
	return c
}

func placeOf(view, vhost string, name ...string) string {
	place := "#/" + view
	for _, part := range append([]string{vhost}, name...) {
		place += "/" + url.PathEscape(part)
	}
	return place
}

// load starts the page afresh at a place.
func (p *tab) load(place string) {
	p.t.Helper()
	require.NoError(p.t, p.driver.navigate(p.origin+"/blank"))
	require.NoError(p.t, p.driver.navigate(p.origin+"/broker/"+place))
	p.shows("main > :not(noscript)", "(?s).")
}

// open loads a view of the default virtual host and, for one thing in it, its name.
func (p *tab) open(view string, name ...string) {
	p.t.Helper()
	p.load(placeOf(view, warren.DefaultVirtualHost, name...))
}

func evaluate[T any](p *tab, expression string) T {
	p.t.Helper()
	value, err := p.driver.evaluate(expression)
	require.NoError(p.t, err, expression)
	return decode[T](value)
}

func (p *tab) run(expression string) {
	p.t.Helper()
	evaluate[json.RawMessage](p, "void ("+expression+")")
}

// until tries again and again, and fails the test if the last try does.
func (p *tab) until(try func() error) {
	p.t.Helper()
	err := try()
	for start := time.Now(); err != nil && time.Since(start) < patience; err = try() {
		time.Sleep(40 * time.Millisecond)
	}
	require.NoError(p.t, err)
}

// holds waits until an expression is true.
func (p *tab) holds(expression string) {
	p.t.Helper()
	p.until(func() error {
		if !evaluate[bool](p, "Boolean("+expression+")") {
			return fmt.Errorf("false: %s", expression)
		}
		return nil
	})
}

func all(selector string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%s)]", quote(selector))
}

// texts returns that of each element that matches.
func (p *tab) texts(selector string) []string {
	return evaluate[[]string](p, all(selector)+".map((e) => e.textContent)")
}

// shows waits until the elements that match, joined by "|", have text that matches.
func (p *tab) shows(selector, pattern string) {
	p.t.Helper()
	p.until(func() error {
		if text := strings.Join(p.texts(selector), "|"); !regexp.MustCompile(pattern).MatchString(text) {
			return fmt.Errorf("%s reads %.1000q, which does not match %s", selector, text, pattern)
		}
		return nil
	})
}

// showsOnly waits until the elements that match have these texts, in any order.
func (p *tab) showsOnly(selector string, texts ...string) {
	p.t.Helper()
	slices.Sort(texts)
	p.until(func() error {
		if got := slices.Sorted(slices.Values(p.texts(selector))); !slices.Equal(got, texts) {
			return fmt.Errorf("%s reads %q, and not %q", selector, got, texts)
		}
		return nil
	})
}

// write types over what a control has. A dialog's controls come before the page's.
func (p *tab) write(name, text string) {
	p.t.Helper()
	p.holds(control(name))
	p.run(fmt.Sprintf("%s.focus(), %[1]s.select()", control(name)))
	p.press(backspace + text)
}

func (p *tab) press(keys string) {
	p.t.Helper()
	require.NoError(p.t, p.driver.press(keys))
}

func control(name string) string { return all("[name="+name+"]") + ".at(-1)" }

func (p *tab) valueOf(name string) string { return evaluate[string](p, control(name)+".value") }

// choose picks an option of a select.
func (p *tab) choose(name, value string) {
	p.t.Helper()
	p.holds(fmt.Sprintf("[...%s?.options ?? []].some((option) => option.value === %s)", control(name), quote(value)))
	p.run(fmt.Sprintf(`%s.value = %s, %[1]s.dispatchEvent(new Event("change"))`, control(name), quote(value)))
}

// aim finds where to click an element. The page may move before the click comes, as
// its parts load, so it also stops a click that lands on anything else. After a click
// on a link, "leaving" is set until the next view is there.
const aim = `(e) => {
	if (!e || e.disabled) return null;
	e.scrollIntoView({ block: "center" });
	const box = e.getClientRects()[0];
	if (!box) return null;
	const { dataset } = document.body;
	dataset.click = "aimed";
	addEventListener("click", function guard(event) {
		if (!dataset.click) return removeEventListener("click", guard, true);
		if (e.contains(event.target)) {
			const link = event.target.closest("a[href^='#']");
			if (link && new URL(link.getAttribute("href"), location).hash !== location.hash) {
				window.leaving = event;
				addEventListener("hashchange", () => delete window.leaving, { once: true });
			}
			return (dataset.click = "hit");
		}
		event.preventDefault();
		event.stopImmediatePropagation();
	}, true);
	return [Math.floor(box.x + box.width / 2), Math.floor(box.y + box.height / 2)];
}`

// clickOn uses the mouse on the element that an expression finds, once that can be done.
func (p *tab) clickOn(element string, times int) {
	p.t.Helper()
	p.until(func() error {
		point := evaluate[*[2]int](p, "("+aim+")("+element+")")
		if point == nil {
			return fmt.Errorf("cannot click %s", element)
		}
		require.NoError(p.t, p.driver.clickAt(point[0], point[1], times))
		if !evaluate[bool](p, `[document.body.dataset.click === "hit", delete document.body.dataset.click, document.body.click()][0]`) {
			return fmt.Errorf("the click missed %s", element)
		}
		return nil
	})
	p.holds("window.leaving?.defaultPrevented ?? true")
}

func labelled(selector, text string) string {
	return all(selector) + ".find((e) => e.textContent === " + quote(text) + ")"
}

// click takes the text of a button, a link, or the label of a checkbox.
func (p *tab) click(text string) {
	p.t.Helper()
	p.clickOn(labelled("button, a, summary, .check", text), 1)
}

// answer waits for a dialog with those words, clicks one of its buttons, and waits until it has gone.
func (p *tab) answer(pattern, button string) {
	p.t.Helper()
	p.shows("dialog", pattern)
	p.clickOn(labelled("dialog button", button), 1)
	p.showsOnly("dialog")
}

// download clicks a button, and returns the name and content of the file that it saves.
func (p *tab) download(button string) (name string, content []byte) {
	p.t.Helper()
	p.click(button)
	p.until(func() error {
		files := must(os.ReadDir(downloads))
		if len(files) == 1 && regexp.MustCompile(`\.(json|bin|md|mmd)$`).MatchString(files[0].Name()) {
			name = files[0].Name()
			content, _ = os.ReadFile(filepath.Join(downloads, name)) // Firefox first holds the name with an empty file
		}
		if len(content) == 0 {
			return fmt.Errorf("the downloads are %v", files)
		}
		return os.Remove(filepath.Join(downloads, name))
	})
	return name, content
}

func (p *tab) screenshot(name string) {
	c, ok := p.driver.(*chromium)
	if *screenshots == "" || !ok {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		c.prefer(scheme)
		require.NoError(p.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+scheme+".png"), c.picture(), 0o644))
	}
}

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow")
	}
}

func quote(value any) string { return string(must(json.Marshal(value))) }

func decode[T any](text []byte) (value T) {
	check(json.Unmarshal(text, &value))
	return value
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
