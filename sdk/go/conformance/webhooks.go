package conformance

import (
	"context"
	"os"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// +kubebuilder:webhook:path=/mutate--v1-limitrange,mutating=true,failurePolicy=fail,sideEffects=None,groups="",resources=limitranges,verbs=create,versions=v1,name=m.example.com,admissionReviewVersions=v1
// +kubebuilder:webhook:path=/validate--v1-limitrange,mutating=false,failurePolicy=fail,sideEffects=None,groups="",resources=limitranges,verbs=create,versions=v1,name=v.example.com,admissionReviewVersions=v1

// SetupWebhooks labels each new LimitRange, and refuses one that is named "bad".
func SetupWebhooks(mgr manager.Manager) error {
	if os.Getenv("ENABLE_WEBHOOKS") == "false" {
		return nil
	}
	return builder.WebhookManagedBy(mgr, &corev1.LimitRange{}).WithDefaulter(hooks{}).WithValidator(hooks{}).Complete()
}

type hooks struct {
	admission.Validator[*corev1.LimitRange]
}

func (hooks) Default(ctx context.Context, limits *corev1.LimitRange) error {
	request, err := admission.RequestFromContext(ctx)
	limits.Labels = map[string]string{"operation": string(request.Operation)}
	return err
}

func (hooks) ValidateCreate(_ context.Context, limits *corev1.LimitRange) (admission.Warnings, error) {
	if limits.Name != "bad" {
		return nil, nil
	}
	cause := field.Invalid(field.NewPath("metadata", "name"), limits.Name, "choose another")
	return nil, apierrors.NewInvalid(schema.GroupKind{Kind: "LimitRange"}, limits.Name, field.ErrorList{cause})
}
