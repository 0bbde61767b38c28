//! The CRD. It has no defaults, because the webhook sets those.

use serde_json::{Value, json};

pub fn crd() -> Value {
    let text = json!({"type": "string", "description": "A cron text, such as `30 6 * * MON-FRI` or `@hourly`."});
    let part = json!({"type": "string"});
    let fields = json!({
        "type": "object",
        "description": "The parts of a cron text. One that is left out means `*`.",
        // It is one value in v1, so it has one field manager here too.
        "x-kubernetes-map-type": "atomic",
        "properties": {"minute": part, "hour": part, "dayOfMonth": part, "month": part, "dayOfWeek": part},
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "cronjobs.examples.oarlock.dev"},
        "spec": {
            "group": "examples.oarlock.dev",
            "names": {"kind": "CronJob", "plural": "cronjobs", "singular": "cronjob"},
            "scope": "Namespaced",
            "versions": [version("v1", &text), version("v2", &fields)],
        },
    })
}

fn version(name: &str, schedule: &Value) -> Value {
    let field = |kind: &str, description: &str| json!({"type": kind, "description": description});
    let map = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let spec = json!({
        "schedule": schedule,
        "jobTemplate": {
            "type": "object",
            "description": "The labels, annotations and spec of each Job.",
            "required": ["spec"],
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": {
                "metadata": {
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                    "properties": {"labels": map, "annotations": map},
                },
                "spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            },
        },
        "concurrencyPolicy": {
            "type": "string",
            "description": "While a Job still runs, Allow (the default) starts the next, Forbid waits, and Replace deletes it.",
            "enum": ["Allow", "Forbid", "Replace"],
        },
        "suspend": field("boolean", "Starts no Jobs while true. Those that run go on."),
        "timeZone": field("string", "The schedule's time zone, such as Europe/Paris. The default is UTC."),
        "startingDeadlineSeconds": field("integer", "How late a Job may start. By default there is no limit."),
        "successfulJobsHistoryLimit": field("integer", "How many successful Jobs stay. The default is 3."),
        "failedJobsHistoryLimit": field("integer", "How many failed Jobs stay. The default is 1."),
    });
    let status = json!({
        "active": {"type": "array", "description": "The Jobs that have not finished.", "items": {"type": "string"}},
        "lastScheduleTime": {"type": "string", "description": "The last time that got a Job.", "format": "date-time"},
    });
    json!({
        "name": name,
        "served": true,
        "storage": name == "v1",
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {
            "type": "object",
            "required": ["spec"],
            "properties": {
                "spec": {"type": "object", "required": ["schedule", "jobTemplate"], "properties": spec},
                "status": {"type": "object", "properties": status},
            },
        }},
    })
}
