// SPDX-License-Identifier: GPL-3.0-or-later
// A SoapySDR driver that emulates a USRP behind UHD. The channel is the file $VIRTUAL_AIR, of
// int16 I/Q pairs: transmitting writes it, and receiving reads it cyclically. Both are throttled to
// the sample rate. The transmitter's counters and the settings go to $VIRTUAL_AIR.json.
#include <SoapySDR/Device.hpp>
#include <SoapySDR/Formats.hpp>
#include <SoapySDR/Registry.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <thread>

namespace {

using clock_type = std::chrono::steady_clock;
constexpr double buffer_samples = 262144; // an N210's 1 MB transmit buffer

clock_type::duration to_duration(double count)
{
    return std::chrono::duration_cast<clock_type::duration>(std::chrono::duration<double>(count));
}

class virtual_usrp : public SoapySDR::Device
{
public:
    size_t getNumChannels(int) const override { return 1; }
    std::vector<std::string> listAntennas(int, size_t) const override { return { "TX/RX" }; }
    std::string getAntenna(int, size_t) const override { return "TX/RX"; }
    std::vector<std::string> listGains(int, size_t) const override { return { "PGA" }; }
    void setGain(int, size_t, const std::string&, double gain) override { d_gain = gain; }
    double getGain(int, size_t, const std::string&) const override { return d_gain; }
    SoapySDR::Range getGainRange(int, size_t, const std::string&) const override
    {
        return { 0, 60, 1 };
    }
    std::vector<std::string> listFrequencies(int, size_t) const override { return { "RF" }; }
    void setFrequency(int, size_t, const std::string&, double hz, const SoapySDR::Kwargs&) override
    {
        d_frequency = std::clamp(hz, 1e6, 6e9); // as UHD does, without an error
    }
    double getFrequency(int, size_t, const std::string&) const override { return d_frequency; }
    SoapySDR::RangeList getFrequencyRange(int, size_t, const std::string&) const override
    {
        return { { 1e6, 6e9 } };
    }
    void setSampleRate(int, size_t, double rate) override
    {
        d_rate = getMasterClockRate() / std::round(getMasterClockRate() / rate); // as a USRP does
    }
    double getSampleRate(int, size_t) const override { return d_rate; }
    SoapySDR::RangeList getSampleRateRange(int, size_t) const override { return { { 1e3, 1e8 } }; }
    void setBandwidth(int, size_t, double hz) override
    {
        d_bandwidth = std::max(hz, 200e3); // as a Pluto does
        write_report();
    }
    double getMasterClockRate() const override { return 1e8; }
    std::vector<std::string> getStreamFormats(int, size_t) const override
    {
        return { SOAPY_SDR_CF32 };
    }
    size_t getStreamMTU(SoapySDR::Stream*) const override { return 8192; }

    SoapySDR::Stream* setupStream(int direction,
                                  const std::string&,
                                  const std::vector<size_t>&,
                                  const SoapySDR::Kwargs&) override
    {
        const auto mode = direction == SOAPY_SDR_TX ? std::ios::out : std::ios::in;
        d_sample_file.open(d_path, mode | std::ios::binary);
        return reinterpret_cast<SoapySDR::Stream*>(this);
    }
    int activateStream(SoapySDR::Stream*, int, long long, size_t) override
    {
        d_active = true;
        return 0;
    }
    int deactivateStream(SoapySDR::Stream*, int, long long) override
    {
        d_active = false;
        return 0;
    }

    int writeStream(SoapySDR::Stream*,
                    const void* const* buffers,
                    size_t count,
                    int& flags,
                    long long,
                    long) override
    {
        const auto now = clock_type::now();
        d_underflows += d_in_burst && now > d_stream_time;
        d_in_burst = count > 0 && !(flags & SOAPY_SDR_END_BURST);
        d_stream_time =
            std::max(d_stream_time, now) + to_duration(static_cast<double>(count) / d_rate);
        const auto* values = static_cast<const float*>(buffers[0]);
        d_iq_components.resize(2 * count);
        std::transform(values, values + 2 * count, d_iq_components.begin(), [&](float value) {
            d_clipped += std::abs(value) > 1;
            return static_cast<int16_t>(std::lrintf(std::clamp(value, -1.0f, 1.0f) * 32767));
        });
        d_sample_file.write(reinterpret_cast<char*>(d_iq_components.data()), 4 * count).flush();
        if (now > d_next_report_time || !d_in_burst) {
            write_report();
            d_next_report_time = now + to_duration(0.1);
        }
        std::this_thread::sleep_until(d_stream_time - to_duration(buffer_samples / d_rate));
        return static_cast<int>(count);
    }

    int readStream(SoapySDR::Stream*,
                   void* const* buffers,
                   size_t count,
                   int& flags,
                   long long& time_ns,
                   long) override
    {
        if (!d_active) {
            return SOAPY_SDR_TIMEOUT;
        }
        d_iq_components.resize(2 * count);
        count = d_sample_file.read(reinterpret_cast<char*>(d_iq_components.data()), 4 * count)
                    .gcount() /
                4;
        if (d_sample_file.eof()) {
            d_sample_file.clear();
            d_sample_file.seekg(0);
        }
        std::transform(d_iq_components.data(),
                       d_iq_components.data() + 2 * count,
                       static_cast<float*>(buffers[0]),
                       [](int16_t value) { return value / 32767.0f; });
        flags = SOAPY_SDR_HAS_TIME;
        time_ns = std::llround(1e9 * d_received / d_rate);
        d_stream_time =
            (d_received ? d_stream_time : clock_type::now()) + to_duration(count / d_rate);
        d_received += count;
        std::this_thread::sleep_until(d_stream_time);
        return count ? static_cast<int>(count) : SOAPY_SDR_TIMEOUT;
    }

    // UHD polls this in a loop, which would take a whole core if it did not wait.
    int readStreamStatus(SoapySDR::Stream*, size_t&, int&, long long&, long timeout_us) override
    {
        std::this_thread::sleep_for(std::chrono::microseconds(timeout_us));
        return SOAPY_SDR_TIMEOUT;
    }

private:
    void write_report() const
    {
        std::ofstream(d_path + ".json")
            << "{\"underflows\": " << d_underflows << ", \"clipped\": " << d_clipped
            << ", \"gain\": " << d_gain << ", \"frequency\": " << d_frequency
            << ", \"bandwidth\": " << d_bandwidth << "}";
    }

    const std::string d_path = std::getenv("VIRTUAL_AIR");
    std::fstream d_sample_file;
    std::vector<int16_t> d_iq_components;
    double d_rate = 1e6, d_frequency = 1e9, d_gain = 30, d_bandwidth = 0;
    clock_type::time_point d_stream_time, d_next_report_time;
    long d_underflows = 0, d_clipped = 0, d_received = 0;
    bool d_in_burst = false;
    std::atomic<bool> d_active = false;
};

const SoapySDR::Registry registered(
    "virtual",
    [](const SoapySDR::Kwargs&) { return SoapySDR::KwargsList{ { { "label", "virtual USRP" } } }; },
    [](const SoapySDR::Kwargs&) -> SoapySDR::Device* { return new virtual_usrp; },
    SOAPY_SDR_ABI_VERSION);

} // namespace
