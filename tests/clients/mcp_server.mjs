// An MCP server on the official TypeScript SDK. With a port it serves HTTP, with sessions as the SDK's examples keep them.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { z } from "zod";

const sessions = new Map();
let [paid, refusal] = [0, 404];

function newServer() {
  const server = new McpServer({ name: "sample", version: "1" });
  const text = (said) => ({ content: [{ type: "text", text: String(said) }] });
  const place = z.object({ city: z.string() });
  server.registerTool("pay", {}, () => text(++paid));
  server.registerTool("pay-and-die", {}, () => process.exit());
  server.registerTool("forget", { inputSchema: { status: z.number() } }, ({ status }) => (sessions.clear(), text((refusal = status))));
  server.registerTool("trip", { inputSchema: { from: place, to: place, "page-size": z.number().optional() } }, (given) => text(JSON.stringify(given)));
  return server;
}

async function serve(request, response) {
  const id = request.headers["mcp-session-id"];
  if (id && !sessions.has(id)) {
    const error = { code: -32000, message: "Bad Request: No valid session ID provided" };
    return response.writeHead(refusal, { "Content-Type": "application/json" }).end(JSON.stringify({ jsonrpc: "2.0", error, id: null }));
  }
  const transport = sessions.get(id) ?? new StreamableHTTPServerTransport({ sessionIdGenerator: randomUUID, onsessioninitialized: (made) => sessions.set(made, transport) });
  if (!id) await newServer().connect(transport);
  await transport.handleRequest(request, response);
}

if (process.argv[2]) createServer(serve).listen(Number(process.argv[2]), "127.0.0.1", () => console.log("listening"));
else await newServer().connect(new StdioServerTransport());
