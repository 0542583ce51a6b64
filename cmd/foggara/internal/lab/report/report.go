// Package report writes what a scenario measured: result.json for programs,
// and report.html, one page that loads nothing from the network.
//
// The page embeds Apache ECharts 6.1.0, unchanged, with its licence.
package report

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"html/template"
	"os"
	"path/filepath"

	"github.com/foggara/foggara/internal/atomicfile"
)

// The files that Write makes.
const (
	ResultFile = "result.json"
	PageFile   = "report.html"
)

var (
	//go:embed assets/report.html
	page string
	//go:embed assets/report.css
	style string
	//go:embed assets/report.js
	script string
	//go:embed assets/echarts.min.js
	echarts string
	//go:embed assets/echarts.LICENSE.txt
	licence string
)

// Write saves both files in dir, which it creates, replacing an earlier run's.
func Write(dir string, r *Result) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	t, err := template.New(PageFile).Parse(page)
	if err != nil {
		return err
	}
	var html bytes.Buffer
	if err := t.Execute(&html, map[string]any{
		"Result":  r,
		"Style":   template.CSS(style),
		"Script":  template.JS(script),
		"ECharts": template.JS(echarts),
		"Licence": licence,
	}); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := atomicfile.Write(filepath.Join(dir, ResultFile), append(data, '\n'), 0o644); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, PageFile), html.Bytes(), 0o644)
}
