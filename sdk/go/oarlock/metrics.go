//go:build wasip1

package oarlock

// The collectors in controller-runtime's registry. What a call has added to them goes to the host at its end.

import (
	"cmp"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

type metric struct {
	collector   prometheus.Collector
	name        string
	declaration object
	// The series as the setup left them.
	before map[prometheus.Metric]*dto.Metric
}

// A gauge has these bits until it is set. They are a signalling NaN, which adding to it makes a quiet one.
const unset = 0x7ff0_0000_0000_0001

func drain[T any](send func(chan<- T)) (all []T) {
	items := make(chan T, 16)
	go func() {
		defer close(items)
		send(items)
	}()
	for item := range items {
		all = append(all, item)
	}
	return all
}

func written(series prometheus.Metric) *dto.Metric {
	var value dto.Metric
	// Only the series of a collector of one's own can fail.
	_ = series.Write(&value)
	return &value
}

func (op *operator) readMetrics() {
	// The host has its own for these.
	ofLibrary := regexp.MustCompile("^(controller_runtime|workqueue|rest_client|certwatcher|leader_election|go|process)_")
	registry := reflect.ValueOf(metrics.Registry)
	collectors := unexported(registry, "uncheckedCollectors").Interface().([]prometheus.Collector)
	for _, collector := range unexported(registry, "collectorsByID").Interface().(map[uint64]prometheus.Collector) {
		collectors = append(collectors, collector)
	}
	for _, collector := range collectors {
		name, descriptions := fmt.Sprintf("%T", collector), drain(collector.Describe)
		if len(descriptions) > 0 {
			name = unexported(reflect.ValueOf(descriptions[0]), "fqName").String()
		}
		if ofLibrary.MatchString(name) || isForgone(name) || strings.HasSuffix(name, "rometheus.processCollector") {
			continue
		} else if example := exampleSeries(collector); example != nil {
			op.metrics = append(op.metrics, newMetric(collector, name, example))
		} else {
			op.refuse("the metric %s is no plain counter, gauge or histogram; make it one, %s", name, orForgo(name))
		}
	}
	slices.SortFunc(op.metrics, func(a, b *metric) int { return cmp.Compare(a.name, b.name) })
}

func seriesMaker(vector *prometheus.MetricVec) *func(...string) prometheus.Metric {
	return unexported(unexported(reflect.ValueOf(vector), "metricMap"), "newMetric").Addr().Interface().(*func(...string) prometheus.Metric)
}

// exampleSeries returns nil for a summary, and for a collector that works its values out when it is scraped.
func exampleSeries(collector prometheus.Collector) prometheus.Metric {
	var vector *prometheus.MetricVec
	switch typed := collector.(type) {
	case *prometheus.CounterVec:
		vector = typed.MetricVec
	case *prometheus.GaugeVec:
		vector = typed.MetricVec
	case *prometheus.HistogramVec:
		vector = typed.MetricVec
	default:
		if slices.Contains([]string{"*prometheus.counter", "*prometheus.gauge", "*prometheus.histogram"}, fmt.Sprintf("%T", collector)) {
			return collector.(prometheus.Metric)
		}
		return nil
	}
	labels := unexported(reflect.ValueOf(drain(vector.Describe)[0]), "variableLabels")
	return (*seriesMaker(vector))(make([]string, unexported(labels, "names").Len())...)
}

func newMetric(collector prometheus.Collector, name string, example prometheus.Metric) *metric {
	value, names := written(example), []string{}
	for _, label := range labelsOf(value) {
		names = append(names, label[0])
	}
	declaration := object{"type": "gauge", "labels": names, "help": unexported(reflect.ValueOf(example.Desc()), "help").String()}
	if value.Counter != nil {
		declaration["type"], name = "counter", strings.TrimSuffix(name, "_total")+"_total"
	} else if value.Histogram != nil {
		bounds := []float64{}
		for _, bucket := range value.Histogram.Bucket {
			bounds = append(bounds, bucket.GetUpperBound())
		}
		declaration["type"], declaration["buckets"] = "histogram", bounds
	}
	declaration["name"] = name
	return &metric{collector: collector, name: name, declaration: declaration}
}

// labelsOf renames those that the host adds itself, as Prometheus does.
func labelsOf(value *dto.Metric) (labels [][2]string) {
	for _, label := range value.Label {
		name := label.GetName()
		if name == "plugin" || name == "class" {
			name = "exported_" + name
		}
		labels = append(labels, [2]string{name, label.GetValue()})
	}
	return labels
}

// mark notes what the setup has left.
func (m *metric) mark() {
	m.before = map[prometheus.Metric]*dto.Metric{}
	for _, series := range drain(m.collector.Collect) {
		m.before[series] = written(series)
		if gauge, isGauge := series.(prometheus.Gauge); isGauge {
			gauge.Set(math.Float64frombits(unset))
		}
	}
	if vector, isGauges := m.collector.(*prometheus.GaugeVec); isGauges {
		maker := seriesMaker(vector.MetricVec)
		plain := *maker
		*maker = func(labels ...string) prometheus.Metric {
			gauge := plain(labels...).(prometheus.Gauge)
			gauge.Set(math.Float64frombits(unset))
			return gauge
		}
	}
}

func (m *metric) send() {
	for _, series := range drain(m.collector.Collect) {
		now := written(series)
		for _, sample := range m.samples(m.before[series], now) {
			if failure := hostAddSample(m.name, sample, labelsOf(now)); failure != nil {
				hostLog(levelWarn, "a sample of the metric "+m.name+" is lost: "+failure.message)
				return
			}
		}
	}
}

// samples returns what has been added to a series. Before is nil for a new one.
func (m *metric) samples(before, now *dto.Metric) []float64 {
	if now.Histogram != nil {
		return observations(before.GetHistogram(), now.Histogram)
	} else if added := now.GetCounter().GetValue() - before.GetCounter().GetValue(); now.Counter != nil {
		if added == 0 && stage != reconciling {
			return nil
		}
		return []float64{added}
	}
	switch value, initial := now.Gauge.GetValue(), before.GetGauge().GetValue(); {
	case !math.IsNaN(value):
		return []float64{value}
	case math.Float64bits(value) != unset:
		warnOf(m.name, "the gauge "+m.name+" was added to, but its value is not kept between calls; use Set")
	case initial != 0 && stage == reconciling:
		return []float64{initial}
	}
	return nil
}

// observations returns values that fall into the same buckets as those observed, and have the same sum.
func observations(before, now *dto.Histogram) (values []float64) {
	var ranges [][2]float64
	excess, lower := before.GetSampleSum()-now.GetSampleSum(), math.Inf(-1)
	fillTo := func(count uint64, upper, value float64) {
		for uint64(len(values)) < count {
			values, ranges, excess = append(values, value), append(ranges, [2]float64{lower, upper}), excess+value
		}
		lower = math.Nextafter(upper, math.Inf(1))
	}
	for place, bucket := range now.Bucket {
		count := bucket.GetCumulativeCount()
		if before != nil {
			count -= before.Bucket[place].GetCumulativeCount()
		}
		fillTo(count, bucket.GetUpperBound(), bucket.GetUpperBound())
	}
	fillTo(now.GetSampleCount()-before.GetSampleCount(), math.Inf(1), max(lower, 0))
	if len(values) == 1 {
		return []float64{now.GetSampleSum() - before.GetSampleSum()}
	}
	// From the highest, so that the lowest go below 0 only if they must.
	for place := len(values) - 1; place >= 0; place-- {
		moved := min(max(values[place]-excess, ranges[place][0]), ranges[place][1])
		values[place], excess = moved, excess-(values[place]-moved)
	}
	return values
}
