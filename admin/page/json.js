// exactly revives a number that JavaScript would round or respell as it was written.
export const exactly = (_, value, { source } = {}) =>
  (typeof value === "number" && source && source !== String(value) ? JSON.rawJSON(source) : value);

function exactlyOrNever(name, value, context) {
  const source = context?.source ?? "";
  if (/^-?\d+$/.test(source) && BigInt.asIntN(64, BigInt(source)) !== BigInt(source)) {
    throw new RangeError(`${source} does not fit in the 64 bits of an AMQP integer. Put it in quotes to send it as text.`);
  }
  return exactly(name, value, context);
}

// parseTable reads headers or arguments that were typed as a JSON object.
export function parseTable(what, text) {
  try {
    if (!text.trim()) return {};
    if (text.trim().startsWith("{")) return JSON.parse(text, exactlyOrNever);
  } catch (error) {
    if (error instanceof RangeError) throw error;
  }
  throw new Error(`${what} must be a JSON object, such as {"kind": "order"}.`);
}
