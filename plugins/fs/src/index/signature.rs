//! A block's signature: one bit for each run of 3 and of 4 bytes in it, with ASCII case folded.
//! A signature has a power of two bits, and halving one keeps every run's bit set.

const MIN_BITS: usize = 1 << 9;
const MAX_BITS: usize = 1 << 22;
/// A signature is halved for as long as no more than this share of its bits would be set.
const MAX_FILL_PERCENT: usize = 44;

/// Letters' cases differ in one bit. That it also joins a few other bytes costs little.
pub(super) fn fold(byte: u8) -> u8 {
    byte | 0x20
}

/// The bits for the runs of 3 and of 4 bytes that end a window, before they are cut to a signature's size.
fn hashes(window: u32) -> [usize; 2] {
    let mix = |run: u32, factor: u64| (u64::from(run).wrapping_mul(factor) >> 42) as usize;
    [mix(window >> 8, 0x9E37_79B9_7F4A_7C15), mix(window, 0xD6E8_FEB8_6659_FD93)]
}

/// The bits that any block with this text in it has, those of the longer runs first.
pub(super) fn probes(text: &[u8]) -> Vec<usize> {
    let window = |run: &[u8]| run.iter().fold(0, |window, &byte| window >> 8 | u32::from(fold(byte)) << 24);
    text.windows(4).map(|run| hashes(window(run))[1]).chain(text.windows(3).map(|run| hashes(window(run))[0])).collect()
}

/// `marks` is scratch space: a byte is quicker to set than a bit.
pub(super) fn of(text: &[u8], marks: &mut Vec<u8>) -> Vec<u64> {
    let size = (text.len() * 2).next_power_of_two().clamp(MIN_BITS * 2, MAX_BITS);
    marks.clear();
    marks.resize(size, 0);
    let (marks, mask) = (&mut marks[..size], size - 1);
    probes(&text[..text.len().min(3)]).into_iter().for_each(|bit| marks[bit & mask] = 1);
    let mut mark = |window: u32| hashes(window).into_iter().for_each(|bit| marks[bit & mask] = 1);
    // Five windows from one load.
    let mut rest = text;
    while let Some(eight) = rest.first_chunk() {
        let folded = u64::from_le_bytes(*eight) | u64::from_le_bytes([fold(0); 8]);
        [0, 8, 16, 24, 32].into_iter().for_each(|shift| mark((folded >> shift) as u32));
        rest = &rest[5..];
    }
    rest.array_windows().for_each(|run| mark(u32::from_le_bytes(run.map(fold))));

    let gather = |eight: &[u8; 8]| (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    let word = |marks: &[u8; 64]| u64::from_le_bytes(std::array::from_fn(|at| gather(&marks.as_chunks().0[at])));
    let mut words: Vec<_> = marks.as_chunks().0.iter().map(word).collect();
    while let (low, high) = words.split_at(words.len() / 2)
        && let bits @ MIN_BITS.. = low.len() * 64
        && let half = low.iter().zip(high).map(|(low, high)| low | high).collect::<Vec<_>>()
        && half.iter().map(|word| word.count_ones() as usize).sum::<usize>() * 100 <= bits * MAX_FILL_PERCENT
    {
        words = half;
    }
    words
}
