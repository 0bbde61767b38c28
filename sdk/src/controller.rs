//! One reconcile function, and when the host calls it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::context::{Context, Outcome, Phase};
use crate::error::Result;
use crate::kind::{Kind, Resource, decode_object};
use crate::module::NoConfig;

type Handler<T, C> = Box<dyn Fn(&T, &Context<C>) -> Result<Outcome>>;
type LetGo<T, C> = Box<dyn Fn(Option<&T>, &Context<C>) -> Result<Outcome>>;

/// A controller for primaries of type `T`, in a module whose config is `C`.
///
/// Its name is part of its finalizer, field managers and stamps, so keep it from release to release.
pub struct Controller<T, C = NoConfig> {
    pub(crate) declaration: Declaration,
    apply: Handler<T, C>,
    finalize: Option<Handler<T, C>>,
    let_go: Option<LetGo<T, C>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[allow(clippy::struct_excessive_bools)]
pub(crate) struct Declaration {
    pub name: String,
    pub primary: Option<Kind>,
    per_class: Option<ClassRule>,
    selector: String,
    annotated: Vec<String>,
    finalizer: bool,
    ignore_status: bool,
    /// Always false: each run says so itself.
    allow_empty: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure_condition: Option<String>,
    #[serde(skip)]
    pub writes_status: bool,
}

#[derive(Default, Serialize)]
struct ClassRule {
    field: Option<String>,
    annotation: Option<String>,
}

impl<T: Resource, C: 'static> Controller<T, C> {
    /// Calls `reconcile` for each object of `T`'s kind, and again whenever something that it read changes.
    pub fn new(name: &str, reconcile: impl Fn(&T, &Context<C>) -> Result<Outcome> + 'static) -> Self {
        Self::of_kind(name, Kind::of::<T>(), reconcile)
    }
}

impl<C: 'static> Controller<(), C> {
    /// A controller with one key and no primary, for an object that many others feed.
    pub fn singleton(name: &str, reconcile: impl Fn(&Context<C>) -> Result<Outcome> + 'static) -> Self {
        Self::declare(name, None, Box::new(move |(), cx| reconcile(cx)))
    }
}

impl<T: DeserializeOwned + 'static, C: 'static> Controller<T, C> {
    /// Like [`Controller::new`], for a type that does not name its kind, such as `serde_json::Value`.
    pub fn of_kind(name: &str, kind: Kind, reconcile: impl Fn(&T, &Context<C>) -> Result<Outcome> + 'static) -> Self {
        Self::declare(name, Some(kind), Box::new(reconcile))
    }

    fn declare(name: &str, primary: Option<Kind>, apply: Handler<T, C>) -> Self {
        let declaration = Declaration { name: name.into(), primary, ..Declaration::default() };
        Self { declaration, apply, finalize: None, let_go: None }
    }

    /// Run once for each class in the manifest, with that class's config. An Ingress's class is its
    /// `spec.ingressClassName`, else its annotation `kubernetes.io/ingress.class`. Other kinds need
    /// [`class_field`](Self::class_field) or [`class_annotation`](Self::class_annotation).
    pub fn per_class(mut self) -> Self {
        self.declaration.per_class.get_or_insert_default();
        self
    }

    /// Run per class, reading the class from a field such as `spec.gatewayClassName`.
    pub fn class_field(mut self, field: &str) -> Self {
        self.declaration.per_class.get_or_insert_default().field = Some(field.into());
        self
    }

    /// Run per class, reading the class from an annotation where the field, if any, is not set.
    pub fn class_annotation(mut self, annotation: &str) -> Self {
        self.declaration.per_class.get_or_insert_default().annotation = Some(annotation.into());
        self
    }

    /// Take only the primaries that match a label selector, written as for `kubectl -l`.
    pub fn selector(mut self, selector: &str) -> Self {
        self.declaration.selector = selector.into();
        self
    }

    /// Take only the primaries that have at least one of these annotations. One that loses them is let go. With
    /// [`Use::metadata_only`](crate::Use::metadata_only), the others are never read.
    pub fn annotated<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.declaration.annotated.extend(names.into_iter().map(Into::into));
        self
    }

    /// Allow [`Context::apply_status`].
    pub fn with_status(mut self) -> Self {
        self.declaration.writes_status = true;
        self
    }

    /// When a reconcile fails or panics, the host sets this condition in the primary's `status.conditions` to False, with
    /// the reason `ReconcileFailed` and the message. After a success it takes that away, unless you have set the
    /// condition yourself.
    pub fn failure_condition(mut self, name: &str) -> Self {
        self.declaration.failure_condition = Some(name.into());
        self
    }

    /// Don't run when someone changes nothing but the primary's status, or for a singleton nothing but a child's.
    pub fn ignore_status_changes(mut self) -> Self {
        self.declaration.ignore_status = true;
        self
    }

    /// Hold each primary's deletion until `finalize` returns [`Outcome::Done`]. The host adds and removes the
    /// finalizer. Without a [`let_go`](Self::let_go), `finalize` also runs when a primary leaves the selector. A controller
    /// that runs per class must have both.
    pub fn finalize(mut self, finalize: impl Fn(&T, &Context<C>) -> Result<Outcome> + 'static) -> Self {
        self.declaration.finalizer = true;
        self.finalize = Some(Box::new(finalize));
        self
    }

    /// Called when a primary has left the class or selector, or with `None` when it is gone.
    ///
    /// Most controllers need none: once this phase is done, the host prunes the key's children and withdraws the
    /// fields that it applied to the primary.
    pub fn let_go(mut self, let_go: impl Fn(Option<&T>, &Context<C>) -> Result<Outcome> + 'static) -> Self {
        self.let_go = Some(Box::new(let_go));
        self
    }
}

/// A controller of any primary type.
pub(crate) trait Reconciler<C> {
    fn declaration(&self) -> &Declaration;
    fn check(&self) -> Result<(), String>;
    fn run(&self, phase: Phase, cx: &Context<C>) -> Result<Outcome>;
}

impl<T: DeserializeOwned, C> Reconciler<C> for Controller<T, C> {
    fn declaration(&self) -> &Declaration {
        &self.declaration
    }

    /// Falling back to `finalize` there would race the new class, and undo its work.
    fn check(&self) -> Result<(), String> {
        if self.declaration.per_class.is_some() && self.finalize.is_some() && self.let_go.is_none() {
            let name = &self.declaration.name;
            return Err(format!(
                "controller {name} runs per class and has a finalize, so it needs a let_go that undoes only its own class's work"
            ));
        }
        Ok(())
    }

    fn run(&self, phase: Phase, cx: &Context<C>) -> Result<Outcome> {
        let json = cx.primary_json();
        match (phase, &self.let_go, &self.finalize, json) {
            // A singleton's primary is `()`, which is JSON's null.
            (Phase::Apply, ..) => (self.apply)(&decode_object(json.unwrap_or("null"))?, cx),
            (Phase::LetGo, Some(let_go), ..) => let_go(json.map(decode_object).transpose()?.as_ref(), cx),
            (_, _, Some(finalize), Some(json)) => finalize(&decode_object(json)?, cx),
            _ => Ok(Outcome::Done),
        }
    }
}
