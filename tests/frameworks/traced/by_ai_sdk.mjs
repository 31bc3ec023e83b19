// The argument is the major version of the Vercel AI SDK.
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { z } from "zod";

const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] });
provider.register();

const version = process.argv[2];
const ai = await import(version === "6" ? "ai-6" : "ai");
const { createOpenAICompatible } = await import(version === "6" ? "openai-compatible-2" : "@ai-sdk/openai-compatible");
if (version !== "6") ai.registerTelemetry(new (await import("@ai-sdk/otel")).OpenTelemetry());

await ai.generateText({
  model: createOpenAICompatible({ name: "scripted", baseURL: process.env.OPENAI_BASE_URL })("scripted"),
  prompt: "What do a lamp and a bulb cost?",
  stopWhen: ai.stepCountIs(9),
  experimental_telemetry: { isEnabled: true, functionId: "shopper", metadata: { sessionId: "chat-1" } },
  tools: {
    price: ai.tool({ inputSchema: z.object({ item: z.string() }), execute: async ({ item }) => ({ lamp: 30, bulb: 12 })[item] }),
    codemode: ai.tool({ inputSchema: z.object({ code: z.string() }), execute: async ({ code }) => (0, eval)(code)() }),
  },
});
await provider.shutdown();
