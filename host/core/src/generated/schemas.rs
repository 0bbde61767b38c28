//! Keeps `wit/schemas` equal to the types that the host reads and writes.

use schemars::schema_for;

use crate::call::{DoneOptions, ExecOptions, GetOptions, HttpOptions, ListOptions, LogOptions, WriteOptions};
use crate::lifecycle::events::{EventsRequest, EventsResponse};
use crate::lifecycle::phase::ReconcileRequest;
use crate::plugin::descriptor::{DescribeRequest, Descriptor};
use crate::webhook::review::{ReviewRequest, ReviewResponse};
use crate::write::deletion::DeleteOptions;

#[test]
fn the_published_schemas_are_those_of_the_hosts_types() {
    let schemas = [
        ("describe-request", schema_for!(DescribeRequest)),
        ("descriptor", schema_for!(Descriptor)),
        ("reconcile-request", schema_for!(ReconcileRequest)),
        ("events-request", schema_for!(EventsRequest)),
        ("events-response", schema_for!(EventsResponse)),
        ("review-request", schema_for!(ReviewRequest)),
        ("review-response", schema_for!(ReviewResponse)),
        ("get-options", schema_for!(GetOptions)),
        ("list-options", schema_for!(ListOptions)),
        ("write-options", schema_for!(WriteOptions)),
        ("delete-options", schema_for!(DeleteOptions)),
        ("done-options", schema_for!(DoneOptions)),
        ("http-options", schema_for!(HttpOptions)),
        ("exec-options", schema_for!(ExecOptions)),
        ("log-options", schema_for!(LogOptions)),
    ];
    for (name, schema) in schemas {
        super::check(&format!("wit/schemas/{name}.json"), &(serde_json::to_string_pretty(&schema).unwrap() + "\n"));
    }
}
