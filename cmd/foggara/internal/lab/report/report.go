// Package report writes what scenarios measured: result.json and results.csv for
// programs, and report.html, one page that loads nothing from the network.
//
// The page embeds Apache ECharts 6.1.0, unchanged, with its licence.
package report

import (
	"bytes"
	"embed"
	"encoding/json"
	"html/template"
	"os"
	"path/filepath"

	"github.com/foggara/foggara/internal/atomicfile"
)

// The files that Write and WriteSweep make.
const (
	ResultFile = "result.json"
	TableFile  = "results.csv"
	PageFile   = "report.html"
)

//go:embed assets/*.html assets/*.css assets/*.js assets/*.txt
var assets embed.FS

func asset(name string) (string, error) {
	data, err := assets.ReadFile("assets/" + name)
	return string(data), err
}

var helpers = template.FuncMap{
	"text":   asset,
	"style":  func(name string) (template.CSS, error) { s, err := asset(name); return template.CSS(s), err },
	"script": func(name string) (template.JS, error) { s, err := asset(name); return template.JS(s), err },
	"label":  Label,
	"value":  Text,
	"shown":  Shown,
	"ms":     Measure{Unit: "ms"}.Format,
	"share":  func(share float64) string { return Measure{Unit: "share"}.Format(&share) },
}

// Write saves the files of one run in dir, which it creates, replacing earlier ones.
func Write(dir string, r *Result) error { return write(dir, "run.html", r, r.AsSweep()) }

// WriteSweep is Write for a sweep.
func WriteSweep(dir string, s *Sweep) error { return write(dir, "sweep.html", s, s) }

func write(dir, page string, result any, s *Sweep) error {
	data, err := json.MarshalIndent(result, "", "  ")
	if err != nil {
		return err
	}
	html, err := fillPage(page, result)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for name, content := range map[string][]byte{ResultFile: append(data, '\n'), TableFile: s.table(), PageFile: html} {
		if err := atomicfile.Write(filepath.Join(dir, name), content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// WriteComparison saves a comparison as one page, replacing an earlier one.
func WriteComparison(path string, c *Comparison) error {
	html, err := fillPage("compare.html", c)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, html, 0o644)
}

func fillPage(page string, data any) ([]byte, error) {
	pages, err := template.New("").Funcs(helpers).ParseFS(assets, "assets/*.html")
	if err != nil {
		return nil, err
	}
	var html bytes.Buffer
	err = pages.ExecuteTemplate(&html, page, data)
	return html.Bytes(), err
}
