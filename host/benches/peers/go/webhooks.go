package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	_ "time/tzdata"

	"github.com/robfig/cron/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// A Job's name has at most 63 characters. It is the CronJob's, a dash and five more.
const maxNameLength = 57

const maxScheduleBytes = 1000

type defaulter struct{}

func (defaulter) Default(_ context.Context, cronJob *CronJob) error {
	delete(cronJob.Annotations, "examples.oarlock.dev/v1-schedule")
	spec := &cronJob.Spec
	spec.ConcurrencyPolicy = cmp.Or(spec.ConcurrencyPolicy, "Allow")
	spec.Suspend = cmp.Or(spec.Suspend, new(false))
	spec.SuccessfulJobsHistoryLimit = cmp.Or(spec.SuccessfulJobsHistoryLimit, new(int64(3)))
	spec.FailedJobsHistoryLimit = cmp.Or(spec.FailedJobsHistoryLimit, new(int64(1)))
	return nil
}

type validator struct{}

func (validator) ValidateCreate(_ context.Context, cronJob *CronJob) (admission.Warnings, error) {
	return nil, validate(cronJob)
}

func (validator) ValidateUpdate(_ context.Context, _, cronJob *CronJob) (admission.Warnings, error) {
	return nil, validate(cronJob)
}

func (validator) ValidateDelete(context.Context, *CronJob) (admission.Warnings, error) {
	return nil, nil
}

func validate(cronJob *CronJob) error {
	var problems field.ErrorList
	spec, path := &cronJob.Spec, field.NewPath("spec")
	if len(cronJob.Name) > maxNameLength {
		message := fmt.Sprintf("must have at most %d characters, to leave room in the names of its Jobs", maxNameLength)
		problems = append(problems, field.Invalid(field.NewPath("metadata", "name"), cronJob.Name, message))
	}
	if err := checkSchedule(spec.Schedule); err != nil {
		problems = append(problems, field.Invalid(path.Child("schedule"), spec.Schedule, err.Error()))
	}
	if spec.TimeZone != nil {
		if err := checkTimeZone(*spec.TimeZone); err != nil {
			problems = append(problems, field.Invalid(path.Child("timeZone"), *spec.TimeZone, err.Error()))
		}
	}
	for _, number := range []struct {
		name  string
		value *int64
	}{
		{"startingDeadlineSeconds", spec.StartingDeadlineSeconds},
		{"successfulJobsHistoryLimit", spec.SuccessfulJobsHistoryLimit},
		{"failedJobsHistoryLimit", spec.FailedJobsHistoryLimit},
	} {
		if number.value != nil && *number.value < 0 {
			problems = append(problems, field.Invalid(path.Child(number.name), *number.value, "must not be negative"))
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return apierrors.NewInvalid(groupVersion.WithKind("CronJob").GroupKind(), cronJob.Name, problems)
}

func checkSchedule(text string) error {
	if len(text) > maxScheduleBytes {
		return fmt.Errorf("must have at most %d bytes", maxScheduleBytes)
	}
	// The library takes these, and the module does not.
	if strings.Contains(text, "TZ=") || strings.HasPrefix(text, "@every") {
		return errors.New("must have five fields, or be a name such as @hourly")
	}
	_, err := cron.ParseStandard(text)
	return err
}

func checkTimeZone(name string) error {
	// The library takes these to mean UTC and the machine's own zone.
	if name == "" || name == "Local" {
		return errors.New("must name a time zone, such as Europe/Paris")
	}
	_, err := time.LoadLocation(name)
	return err
}
