// The engine's own locale methods ignore their locale and options. These give what Node gives for en-US, or throw.
(() => {
  const refuse = (what, instead) => {
    throw new RangeError(`${what} is not available here: ${instead}`);
  };

  function checked(method, locales, options, supported, instead) {
    const [locale = "en-US"] = [locales ?? []].flat();
    if (!/^(en|en-US|default)$/i.test(locale)) refuse(`${method} for the locale ${locale}`, instead);
    for (const [name, value] of Object.entries(options ?? {})) {
      if (value !== undefined && !supported[name]?.includes(value)) refuse(`${method} with ${name}: ${value}`, instead);
    }
    return options ?? {};
  }

  // In the order of Unicode's default collation. Greek, Cyrillic and Chinese follow, by their code points.
  const LETTERS = "\t\n\r _-–—,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$£¥€0123456789abcdefghijklmnopqrstuvwxyz";
  const OTHER_LETTERS = /[α-ρσ-ωа-я\u4e00-\u9fff]/;
  const ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304\u0335\u0336";
  const STROKES = { ø: "o\u0338", Ø: "O\u0338", ł: "l\u0335", Ł: "L\u0335", đ: "d\u0335", Đ: "D\u0335", ß: "s\u0335s" };
  const QUOTES = { "‘": "'\u0335", "’": "'\u0336", "“": '"\u0335', "”": '"\u0336' };
  const COMPARE_INSTEAD = "compare with < and >, after toLowerCase() if case must not count";

  /** Three lists of weights: of letters, accents and case. A character whose place is unknown stands for itself. */
  function weights(text, isNumeric) {
    const [letters, accents, cases] = [[], [], []];
    const plain = text.normalize("NFD").replace(/[øØłŁđĐß‘’“”]/g, (letter) => STROKES[letter] ?? QUOTES[letter]);
    for (const [unit] of plain.matchAll(isNumeric ? /\d+|[иИ]\u0306|[^]/gu : /[иИ]\u0306|[^]/gu)) {
      const lower = unit.toLowerCase();
      if (isNumeric && /\d/.test(unit)) letters.push(LETTERS.indexOf("0"), BigInt(unit));
      else if (LETTERS.includes(lower)) letters.push(LETTERS.indexOf(lower));
      else if (OTHER_LETTERS.test(lower)) letters.push(lower.normalize().codePointAt(0));
      else if (!ACCENTS.includes(unit)) letters.push(unit);
      accents.push(ACCENTS.indexOf(unit));
      cases.push(unit !== lower);
    }
    return [letters, accents, cases];
  }

  function order(one, other) {
    const at = one.findIndex((weight, index) => weight !== other[index]);
    const unknown = [one[at], other[at]].find((weight) => typeof weight === "string");
    if (unknown && at < other.length) refuse(`localeCompare for "${unknown}"`, COMPARE_INSTEAD);
    return at < 0 || at === other.length ? Math.sign(one.length - other.length) : one[at] < other[at] ? -1 : 1;
  }

  function localeCompare(that, locales, options) {
    const supported = { numeric: [true, false], sensitivity: ["base", "accent", "variant"] };
    const { numeric, sensitivity } = checked("localeCompare", locales, options, supported, COMPARE_INSTEAD);
    if (String(this) === String(that)) return 0;
    const [ours, theirs] = [this, that].map((text) => weights(String(text), numeric));
    return ours.slice(0, { base: 1, accent: 2 }[sensitivity]).reduce((found, level, at) => found || order(level, theirs[at]), 0);
  }

  const DIGITS = [...Array(21).keys()];

  function number(locales, options) {
    const supported = { minimumFractionDigits: DIGITS, maximumFractionDigits: DIGITS, useGrouping: [true, false], style: ["decimal", "percent", "currency"], currency: ["USD"] };
    const instead = "use toFixed, and add separators and signs yourself";
    const { style, currency, useGrouping = true, ...given } = checked("toLocaleString", locales, options, supported, instead);
    const value = this.valueOf();
    if ((style === "currency" && !currency) || !Number.isFinite(Number(value))) refuse("toLocaleString for this value and currency", instead);
    const [least, most] = { currency: [2, 2], percent: [0, 0] }[style] ?? [0, 3];
    const minimum = given.minimumFractionDigits ?? Math.min(least, given.maximumFractionDigits ?? least);
    const maximum = given.maximumFractionDigits ?? Math.max(most, minimum);
    if (minimum > maximum) throw new RangeError("maximumFractionDigits value is out of range.");
    // The shortest decimal spelling is rounded, and not the binary value as in toFixed.
    const [, whole, fraction = "", exponent = 0] = /(\d+)\.?(\d+)?(?:e(.*))?/.exec(String(value));
    const shift = BigInt(Number(exponent) - fraction.length + maximum + (style === "percent" ? 2 : 0));
    const digits = BigInt(whole + fraction);
    const rounded = String(shift < 0 ? (digits + 10n ** -shift / 2n) / 10n ** -shift : digits * 10n ** shift).padStart(maximum + 1, "0");
    const before = rounded.slice(0, rounded.length - maximum).replace(/\B(?=(\d{3})+$)/g, useGrouping ? "," : "");
    const after = rounded.slice(rounded.length - maximum).replace(/0+$/, "").padEnd(minimum, "0");
    const sign = value < 0 || Object.is(value, -0) ? "-" : "";
    return `${sign}${style === "currency" ? "$" : ""}${before}${after && "."}${after}${style === "percent" ? "%" : ""}`;
  }

  const casing = (method) =>
    function (locales) {
      checked(method.replace("to", "toLocale"), locales, {}, {}, `use ${method}`);
      return String(this)[method]();
    };
  const dated = (method) => () => refuse(`a date's ${method}`, "use toISOString, or getUTCFullYear and its like");
  return {
    "String.localeCompare": localeCompare,
    "String.toLocaleUpperCase": casing("toUpperCase"),
    "String.toLocaleLowerCase": casing("toLowerCase"),
    "Number.toLocaleString": number,
    "BigInt.toLocaleString": number,
    "Array.toLocaleString": () => refuse("an array's toLocaleString", "format each item, and join them"),
    "Date.toLocaleString": dated("toLocaleString"),
    "Date.toLocaleDateString": dated("toLocaleDateString"),
    "Date.toLocaleTimeString": dated("toLocaleTimeString"),
  };
})()
