//! The signatures of one size. Each 64 are stored turned on their side, so that one word says
//! which of them have a bit.

use serde::{Deserialize, Serialize};

use super::Query;

const LANES: usize = 64;

/// A file's place in the index, and a block's in the file.
pub(super) type Owner = (u32, u32);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Shard {
    /// Of each signature, in order.
    pub owners: Vec<Owner>,
    /// The full groups, and then one by one the signatures that do not make a group yet.
    #[serde(skip)]
    pub parts: Vec<Vec<u64>>,
}

impl Shard {
    pub(super) fn count_parts(&self) -> usize {
        self.owners.len() / LANES + self.owners.len() % LANES
    }

    pub(super) fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.len() * 8).sum()
    }

    pub(super) fn add(&mut self, owner: Owner, signature: Vec<u64>) {
        self.owners.push(owner);
        self.parts.push(signature);
        if self.owners.len().is_multiple_of(LANES) {
            let rows = self.parts.split_off(self.parts.len() - LANES);
            let squares = (0..rows[0].len()).map(|word| turned(std::array::from_fn(|lane| rows[lane][word])));
            self.parts.push(squares.collect::<Vec<_>>().into_flattened());
        }
    }

    pub(super) fn find(&self, query: &Query, mut found: impl FnMut(Owner)) {
        let (groups, loose) = self.parts.split_at(self.owners.len() / LANES);
        for (group, owners) in groups.iter().zip(self.owners.chunks(LANES)) {
            let mut lanes = query.filter(u64::MAX, &|bit| group[bit & (group.len() - 1)]);
            while lanes != 0 {
                found(owners[lanes.trailing_zeros() as usize]);
                lanes &= lanes - 1;
            }
        }
        for (words, &owner) in loose.iter().zip(&self.owners[groups.len() * LANES..]) {
            if query.filter(1, &|bit| words[(bit / 64) & (words.len() - 1)] >> (bit % 64)) != 0 {
                found(owner);
            }
        }
    }

    /// Keeps the signatures of the files that `moved` gives a new place. The others leave no trace.
    pub(super) fn compact(&mut self, moved: impl Fn(u32) -> Option<u32>) {
        let Self { owners, parts } = std::mem::take(self);
        let (groups, mut owners) = (owners.len() / LANES, owners.into_iter());
        for (at, part) in parts.into_iter().enumerate() {
            let rows = if at < groups { rows_of(&part) } else { vec![part] };
            for (row, (file, block)) in rows.into_iter().zip(&mut owners) {
                moved(file).into_iter().for_each(|file| self.add((file, block), row.clone()));
            }
        }
    }
}

fn rows_of(group: &[u64]) -> Vec<Vec<u64>> {
    let squares: Vec<_> = group.as_chunks().0.iter().map(|square| turned(*square)).collect();
    (0..LANES).map(|lane| squares.iter().map(|square| square[lane]).collect()).collect()
}

/// Bit `j` of word `i` becomes bit `i` of word `j`, by swapping ever smaller quarters.
fn turned(mut square: [u64; LANES]) -> [u64; LANES] {
    let mut mask = u64::from(u32::MAX);
    for width in [32, 16, 8, 4, 2, 1] {
        for pair in square.chunks_exact_mut(2 * width) {
            let (upper, lower) = pair.split_at_mut(width);
            for (upper, lower) in upper.iter_mut().zip(lower) {
                let swapped = (*upper >> width ^ *lower) & mask;
                (*upper, *lower) = (*upper ^ swapped << width, *lower ^ swapped);
            }
        }
        mask ^= mask << (width / 2);
    }
    square
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_signature_is_found_by_its_own_bits_before_and_after_compacting(
            rows in prop::collection::vec(any::<[u64; 2]>(), 0..200), bit in 0..1000usize
        ) {
            let mut shard = Shard::default();
            (0..).zip(&rows).for_each(|(file, row)| shard.add((file, 0), row.to_vec()));
            for step in [1, 3] {
                shard.compact(|file| (file % step == 0).then_some(file));
                let mut found = Vec::new();
                shard.find(&Query::Text(vec![bit]), |(file, _)| found.push(file as usize));
                let expected = (0..rows.len()).step_by(step as usize).filter(|&at| rows[at][bit / 64 % 2] >> (bit % 64) & 1 == 1);
                prop_assert_eq!(found, expected.collect::<Vec<_>>());
            }
        }
    }
}
