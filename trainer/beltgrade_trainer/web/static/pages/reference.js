// The API reference, drawn from the service's own OpenAPI document.

import { get, url } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { card, table } from "../ui.js";
import { settingsHeading } from "./settings.js";

export function referencePage() {
  function view(document) {
    const operations = Object.entries(document.paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, operation]) => ({ path, method, ...operation })));
    const topics = [...new Set(operations.map((operation) => operation.tags[0]))];
    return [
      settingsHeading("API"),
      card("Using the API", h("a", { href: url("openapi.json") }, "openapi.json"),
        h("p", "Make a token under Account. ", document.info.description),
        h("pre.example", `curl -H "Authorization: Bearer $TOKEN" ${new URL(url("belts"), location.href)}`)),
      topics.map((topic) => card(topic, null, h("div", operations.filter((operation) => operation.tags[0] === topic)
        .map((operation) => operationView(operation, document.components.schemas))))),
    ];
  }
  return { title: "API", load: () => get("openapi.json"), view };
}

function operationView(operation, schemas) {
  const { method, path, summary, description, parameters = [], requestBody, responses, security } = operation;
  const [status, response] = Object.entries(responses)[0];
  const json = (part) => part?.content?.["application/json"]?.schema;
  const section = (title, rows) => rows.length > 0 && [h("h3", title), table([
    ["Name", (row) => h("span.mono", row.name)],
    ["Type", (row) => [typeOf(row.schema), row.required && h("span.muted", ", required")]],
    ["Meaning", (row) => row.schema.description],
  ], rows)];
  return h("details.operation",
    h("summary", h("span.mono", h("strong", method.toUpperCase()), " ", path), h("span", sentence(summary.toLowerCase())),
      h("span.muted", security?.[0].token[0] ?? "anyone")),
    h(".stack.tight",
      description && h("p", description),
      section("Parameters", parameters),
      section("Body", fieldsOf(json(requestBody), schemas)),
      requestBody && !json(requestBody) && h("p", `The body is the file itself. ${requestBody.description}`),
      section(`Answer (${status})`, fieldsOf(json(response), schemas).map((row) => ({ ...row, required: false })))));
}

function typeOf(schema) {
  if (schema.$ref) return "object";
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" or ");
  if (schema.enum || "const" in schema) return (schema.enum ?? [schema.const]).map((one) => JSON.stringify(one)).join(" | ");
  return schema.type === "array" ? `list of ${typeOf(schema.items ?? schema.prefixItems[0])}` : (schema.type ?? "any");
}

/** Every field, nested ones too, under names such as "runs[].board". */
function fieldsOf(schema, schemas, prefix = "") {
  if (!schema) return [];
  if (schema.$ref) {
    // A verdict's regions are verdicts too, so a type is not listed again inside itself.
    const { [schema.$ref.split("/").pop()]: named, ...others } = schemas;
    return fieldsOf(named, others, prefix);
  }
  if (schema.anyOf) return fieldsOf(schema.anyOf[0], schemas, prefix);
  if (schema.items) return fieldsOf(schema.items, schemas, `${prefix}[]`);
  if (schema.additionalProperties?.$ref) return fieldsOf(schema.additionalProperties, schemas, `${prefix}{name}`);
  return Object.entries(schema.properties ?? {}).flatMap(([key, inner]) => {
    const name = prefix ? `${prefix}.${key}` : key;
    return [{ name, schema: inner, required: schema.required?.includes(key) }, ...fieldsOf(inner, schemas, name)];
  });
}
