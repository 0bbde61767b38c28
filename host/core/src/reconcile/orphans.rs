//! Keeps a key's [`OwnerRecord`]s, and frees the children that they show to be orphans.

use std::collections::BTreeSet;

use super::Backend;
use super::children::Children;
use super::context::Context;
use super::permit::Authorizer;
use super::stamped::Stamped;
use crate::call::exchange::Level;
use crate::object::error::{CallError, Reason};
use crate::object::owner_record::{OwnerRecord, Recorded};
use crate::object::stamp::Link;
use crate::write::Request;

pub(super) struct Orphans<'a, B> {
    pub cx: &'a Context<B>,
    pub auth: &'a Authorizer<'a, B>,
    pub children: &'a Children<'a, B>,
}

impl<B: Backend> Orphans<'_, B> {
    /// The records that the key's children call for.
    pub(super) fn records(&self) -> BTreeSet<OwnerRecord> {
        self.unowned().into_iter().map(|(_, record)| record).collect()
    }

    /// Frees the children of each primary of this name that an orphaning delete has taken.
    pub(super) async fn free(&self) -> Result<(), CallError> {
        for record in self.records().iter().filter(|record| !self.is_alive(record)) {
            if self.read(record).await? != Recorded::Orphaned {
                continue;
            }
            for (stamped, _) in self.unowned().iter().filter(|(_, own)| own == record) {
                self.children.unstamp(&self.cx.own_subject(stamped.usage, &stamped.child.id)?, &stamped.child).await?;
            }
        }
        Ok(())
    }

    /// Adds the live primary's record if a child needs it, and removes those of `earlier` that none needs. Returns the
    /// one that is now `stored`. A failure is only logged, because the plugin can work without a record.
    pub(super) async fn update(
        &self,
        mut earlier: BTreeSet<OwnerRecord>,
        stored: Option<&OwnerRecord>,
    ) -> Option<OwnerRecord> {
        let needed = self.records();
        let wanted = needed.iter().find(|record| self.is_alive(record));
        earlier.extend(stored.cloned());
        let written = async {
            if let Some(record) = wanted.filter(|record| stored != Some(record)) {
                self.add(record).await?;
            }
            for record in earlier.difference(&needed) {
                if self.read(record).await? != Recorded::No {
                    self.write(|leases| {
                        Request::strategic_patch(format!("{leases}/{}", record.lease), &record.removal())
                    })
                    .await?;
                }
            }
            Ok::<_, CallError>(())
        };
        let Err(error) = written.await else { return wanted.cloned() };
        if self.cx.backend.admits_log(Level::Warn) {
            let line = format!("can't update the Lease that records an orphaning delete while no host runs: {error}");
            self.cx.backend.log(Level::Warn, &line);
        }
        None
    }

    async fn add(&self, record: &OwnerRecord) -> Result<(), CallError> {
        let body = record.addition();
        match self.cx.backend.lease(&record.lease).await? {
            Some(lease) if record.state_in(&lease) == Recorded::Owner => return Ok(()),
            Some(_) => {}
            None => match self.write(|leases| Request::json("POST", leases, &body)).await {
                Err(error) if error.reason == Reason::AlreadyExists => {}
                created => return created,
            },
        }
        self.write(|leases| Request::strategic_patch(format!("{leases}/{}", record.lease), &body)).await
    }

    async fn read(&self, record: &OwnerRecord) -> Result<Recorded, CallError> {
        Ok(self.cx.backend.lease(&record.lease).await?.map_or(Recorded::No, |lease| record.state_in(&lease)))
    }

    async fn write(&self, request: impl FnOnce(String) -> Request + Send) -> Result<(), CallError> {
        self.cx.backend.write_lease(request).await
    }

    fn is_alive(&self, record: &OwnerRecord) -> bool {
        self.cx.primary().is_some_and(|primary| !primary.terminating && *primary.uid == *record.uid)
    }

    /// The children that can have no owner reference.
    fn unowned(&self) -> Vec<(Stamped<'_>, OwnerRecord)> {
        if self.cx.key.id.namespace.is_empty() {
            return Vec::new();
        }
        let intact = Stamped::matching(self.auth, |stamp, child| !stamp.owned && stamp.link(child) == Link::Intact);
        intact
            .into_iter()
            .filter_map(|it| OwnerRecord::of(it.child.stamp.as_ref()?).map(|record| (it, record)))
            .collect()
    }
}
