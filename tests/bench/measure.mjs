export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

export async function timed(work) {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

/**
 * The median of `sample(name)` for each name. They take turns, `burst` samples at a time, so that
 * a slow moment of the machine falls on all of them. The first round only warms up.
 */
export async function sideBySide(names, { rounds, burst = 1 }, sample) {
  const samples = Object.fromEntries(names.map((name) => [name, []]));
  for (let round = 0; round <= rounds; round++) {
    for (const name of names) {
      for (let count = 0; count < burst; count++) {
        const value = await sample(name);
        if (round > 0) samples[name].push(value);
      }
    }
  }
  return Object.fromEntries(names.map((name) => [name, median(samples[name])]));
}
