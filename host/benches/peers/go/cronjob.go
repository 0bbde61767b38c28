package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// CronJob is version v1 of the kind in examples/cronjob.
type CronJob struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status,omitzero"`
}

// Spec keeps the Job's template as JSON, as the module does, so that neither side pays for decoding a pod.
type Spec struct {
	Schedule                   string               `json:"schedule"`
	JobTemplate                runtime.RawExtension `json:"jobTemplate"`
	ConcurrencyPolicy          string               `json:"concurrencyPolicy,omitempty"`
	Suspend                    *bool                `json:"suspend,omitempty"`
	TimeZone                   *string              `json:"timeZone,omitempty"`
	StartingDeadlineSeconds    *int64               `json:"startingDeadlineSeconds,omitempty"`
	SuccessfulJobsHistoryLimit *int64               `json:"successfulJobsHistoryLimit,omitempty"`
	FailedJobsHistoryLimit     *int64               `json:"failedJobsHistoryLimit,omitempty"`
}

// Status names the running Jobs, and the last time that was scheduled.
type Status struct {
	Active           []string     `json:"active,omitempty"`
	LastScheduleTime *metav1.Time `json:"lastScheduleTime,omitempty"`
}

// DeepCopyObject makes a CronJob a runtime.Object.
func (c *CronJob) DeepCopyObject() runtime.Object {
	return &CronJob{
		TypeMeta:   c.TypeMeta,
		ObjectMeta: *c.ObjectMeta.DeepCopy(),
		Spec: Spec{
			Schedule:                   c.Spec.Schedule,
			JobTemplate:                *c.Spec.JobTemplate.DeepCopy(),
			ConcurrencyPolicy:          c.Spec.ConcurrencyPolicy,
			Suspend:                    clone(c.Spec.Suspend),
			TimeZone:                   clone(c.Spec.TimeZone),
			StartingDeadlineSeconds:    clone(c.Spec.StartingDeadlineSeconds),
			SuccessfulJobsHistoryLimit: clone(c.Spec.SuccessfulJobsHistoryLimit),
			FailedJobsHistoryLimit:     clone(c.Spec.FailedJobsHistoryLimit),
		},
		Status: Status{Active: slices.Clone(c.Status.Active), LastScheduleTime: c.Status.LastScheduleTime.DeepCopy()},
	}
}

func clone[T any](value *T) *T {
	if value == nil {
		return nil
	}
	return new(*value)
}
