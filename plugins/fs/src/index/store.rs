//! The index on disk: frames, each with its length and a checksum of all so far. The first has the
//! tables, and the rest the signatures. It is replaced whole, so two servers cannot mix theirs.

use mitten_sdk::data::{Stored, Writer};
use mitten_sdk::{Error, Result};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Index;

const NAME: &str = "index";
/// It seeds the checksum, so a file in another format counts as damaged. Raise it with any change
/// to the tables, the blocks or the signatures.
const VERSION: u64 = 1;
const MAX_READ: usize = 16 << 20;
const MAX_FRAME: usize = 256 << 20;

impl Index {
    pub(super) fn save(&mut self) -> Result<()> {
        self.unsaved = 0;
        let (writer, mut checksum) = (Writer::create().map_err(Error::new)?, VERSION);
        let mut frame = |bytes: &[u8]| {
            checksum = xxh3_64_with_seed(bytes, checksum);
            writer.append(&[(bytes.len() as u64).to_le_bytes(), checksum.to_le_bytes()].concat())?;
            bytes.chunks(MAX_READ).try_for_each(|part| writer.append(part))
        };
        frame(&postcard::to_stdvec(self)?).map_err(Error::new)?;
        for part in self.shards.values().flat_map(|shard| &shard.parts) {
            frame(bytemuck::cast_slice(part)).map_err(Error::new)?;
        }
        Writer::save(writer, NAME).map_err(Error::new)
    }

    /// None if there is none, or it is damaged, or it is far over the budget.
    pub(crate) fn load(budget: usize) -> Option<Self> {
        let (stored, mut checksum, mut room) = (Stored::open(NAME)?, VERSION, budget + budget / 4);
        let mut frame = || {
            let [length, expected]: [u64; 2] = bytemuck::try_pod_read_unaligned(&stored.read(16).ok()?).ok()?;
            let length = usize::try_from(length).ok().filter(|&length| length <= MAX_FRAME)?;
            room = room.checked_sub(length)?;
            let mut bytes = stored.read(length.min(MAX_READ) as u32).ok()?;
            while bytes.len() < length {
                bytes.extend(
                    stored.read((length - bytes.len()).min(MAX_READ) as u32).ok().filter(|more| !more.is_empty())?,
                );
            }
            checksum = xxh3_64_with_seed(&bytes, checksum);
            (checksum == expected).then_some(bytes)
        };
        let mut index: Self = postcard::from_bytes(&frame()?).ok()?;
        for shard in index.shards.values_mut() {
            shard.parts = (0..shard.count_parts())
                .map(|_| Some(bytemuck::pod_collect_to_vec(&frame()?)))
                .collect::<Option<_>>()?;
        }
        index.places = index.stamps.iter().copied().zip(0..).collect();
        Some(index)
    }
}
