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

  // In the order of Unicode's default collation.
  const LETTERS = "\t\n\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789abcdefghijklmnopqrstuvwxyz";
  const ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0327\u0328\u0304";
  const COMPARE_INSTEAD = "compare with < and >, after toLowerCase() if case must not count";

  /** Three lists of weights: of letters, accents and case. */
  function weights(text, isNumeric) {
    const [letters, accents, cases] = [[], [], []];
    for (const [unit] of text.normalize("NFD").matchAll(isNumeric ? /\d+|[^]/gu : /[^]/gu)) {
      const [isNumber, letter] = [isNumeric && /\d/.test(unit), LETTERS.indexOf(unit.toLowerCase())];
      if (!isNumber && letter < 0 && !ACCENTS.includes(unit)) refuse(`localeCompare for "${unit}"`, COMPARE_INSTEAD);
      if (isNumber) letters.push(LETTERS.indexOf("0"), BigInt(unit));
      else if (letter >= 0) letters.push(letter);
      accents.push(ACCENTS.indexOf(unit));
      cases.push(unit !== unit.toLowerCase());
    }
    return [letters, accents, cases];
  }

  function order(one, other) {
    const at = one.findIndex((weight, index) => weight !== other[index]);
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
