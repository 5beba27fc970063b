//! `feed`: changes since a cursor, and folders' entries with their stamps.

use wasmtime::component::Resource;

use super::bindings::wit::feed::{Host, Listing, News, Stamped};
use super::workspace::OpenFile;
use super::{Reply, reply};
use crate::files::Stamp;
use crate::policy::Access::Read;
use crate::runtime::Guest;
use crate::workspace::Watch;

fn number(stamp: Stamp) -> u64 {
    stamp.settled().map_or(0, |stamp| stamp.fingerprint().max(1))
}

impl Host for Guest {
    fn watch(&mut self, path: String) -> Reply<Listing> {
        let listing = self.scope.view(Read).and_then(|view| view.watch(&path)).map(|Watch { entries, is_watched }| {
            let stamped = |(name, kind, stamp): (_, crate::workspace::Kind, Option<Stamp>)| Stamped {
                name,
                kind: kind.into(),
                size: stamp.map_or(0, |stamp| stamp.size),
                stamp: stamp.map_or(0, number),
            };
            Listing { entries: entries.into_iter().map(stamped).collect(), watched: is_watched }
        });
        reply(listing, self)
    }

    fn since(&mut self, path: String, cursor: Option<u64>) -> Reply<News> {
        let news = self.scope.view(Read).and_then(|view| view.since(&path, cursor)).map(|(cursor, folders)| {
            let (complete, [touched, replaced]) = (folders.is_some(), folders.unwrap_or_default());
            News { cursor, complete, touched, replaced }
        });
        reply(news, self)
    }

    fn stamp(&mut self, file: Resource<OpenFile>) -> wasmtime::Result<u64> {
        Ok(number(Stamp::of(&self.table.get(&file)?.meta)))
    }
}
